/* The machine's ceilings: loops that only read, or only multiply.
 *
 * Processors differ in which loop they run fastest, so each ceiling is the best of a few. The
 * multiplies are those of vec.h, on operands from the L1 cache, and leave out all the unpacking and
 * scaling that a matmul has besides. Every loop stores its result, so none can be optimised away.
 */
#include "base/clock.h"
#include "kernels/cpu/simd/kernels.h"

enum {
    N_RUNS = 4,
    LINE_BYTES = 64,
    CHUNK_BYTES = 1 << 20, /* of memory, for one task */
    PREFETCH_BYTES = 1024,
    CACHED_BYTES = 16 << 10, /* for one thread, well within its L1 cache */
    CACHED_TASKS = 8,        /* for each thread */
    CACHED_PASSES = 256,     /* of one task */
    MOST_TILES = 4,
    MOST_ROWS = 4,
    STEPS = 32, /* in a pass of a multiplying loop */
};

struct job {
    char *memory;
};

static char *cached(const void *job, int thread) {
    return ((const struct job *)job)->memory + (size_t)thread * CHUNK_BYTES;
}

/* Floats from 1 to 2, with random fractions. */
static void fill(const void *job, int task, int thread) {
    (void)thread;
    uint64_t *words = (uint64_t *)cached(job, task);
    for (size_t i = 0; i < CHUNK_BYTES / sizeof *words; i++)
        words[i] = 0x3f8000003f800000U | (random_at((uint64_t)task, i) & 0x007fffff007fffffU);
}

/* Beyond what the cached loops read. */
KERNEL void keep(char *chunk, vfloat result) { vstore((float *)(chunk + CACHED_BYTES), result); }

/* Tells the compiler that memory may have changed, so that each pass is made anew. */
KERNEL void forget_memory(void) { __asm__ volatile("" ::: "memory"); }

/* ---- Reading ---- */

KERNEL vfloat read_streams(const char *at, size_t n_bytes, int n_streams, bool prefetches) {
    vbits seen[4] = {0};
    const size_t stream_bytes = n_bytes / (size_t)n_streams;
    for (size_t i = 0; i < stream_bytes; i += LINE_BYTES * 4 / n_streams) {
        UNROLL
        for (int k = 0; k < 4; k++) {
            const char *line = at + k % n_streams * stream_bytes + i + k / n_streams * LINE_BYTES;
            if (prefetches) __builtin_prefetch(line + PREFETCH_BYTES);
            UNROLL
            for (size_t j = 0; j < LINE_BYTES; j += sizeof(vfloat))
                seen[k] |= (vbits)vload(line + j);
        }
    }
    return (vfloat)(seen[0] | seen[1] | seen[2] | seen[3]);
}

#define READER(name, n_streams, prefetches)                                                        \
    static void name(const void *job, int task, int thread) {                                      \
        (void)thread;                                                                              \
        char *chunk = cached(job, task);                                                           \
        keep(chunk, read_streams(chunk, CHUNK_BYTES, n_streams, prefetches));                      \
    }

READER(read_one, 1, false)
READER(read_one_ahead, 1, true)
READER(read_four, 4, false)
READER(read_four_ahead, 4, true)

static void read_cached(const void *job, int task, int thread) {
    (void)task;
    for (int pass = 0; pass < CACHED_PASSES; pass++) {
        keep(cached(job, thread), read_streams(cached(job, thread), CACHED_BYTES, 1, false));
        forget_memory();
    }
}

/* ---- Multiplying: n_tiles vectors of weights times n_rows inputs, at each step ---- */

KERNEL vfloat multiply_floats(const char *operands, int n_tiles, int n_rows) {
    vfloat sum[MOST_ROWS * MOST_TILES] = {0}, total = vzero();
    const float *w = (const float *)operands, *x = w + STEPS * MOST_TILES * LANES;
    for (int pass = 0; pass < CACHED_PASSES; pass++) {
        for (int step = 0; step < STEPS; step++) {
            UNROLL
            for (int i = 0; i < n_rows * n_tiles; i++)
                sum[i] = vfma(vload(w + (step * n_tiles + i % n_tiles) * LANES),
                              vsplat(x[step * n_rows + i / n_tiles]), sum[i]);
        }
    }
    UNROLL
    for (int i = 0; i < n_rows * n_tiles; i++) total += sum[i];
    return total;
}

/* The bytes are not in the weights' range, which makes the sums wrong but no faster or slower. */
KERNEL vfloat multiply_ints(const char *operands, int n_tiles, int n_rows, int bits) {
    vbits total = {0};
    const float *w = (const float *)operands, *x = w + STEPS * MOST_TILES * LANES;
    const int run = dot_run(bits);
    for (int pass = 0; pass < CACHED_PASSES; pass++) {
        vint sum[MOST_ROWS * MOST_TILES] = {0}, partial[MOST_ROWS * MOST_TILES];
        for (int first = 0; first < STEPS; first += run) {
            UNROLL
            for (int i = 0; i < n_rows * n_tiles; i++) partial[i] = vdot_start(sum[i], bits);
            UNROLL
            for (int step = first; step < first + run; step++) {
                UNROLL
                for (int i = 0; i < n_rows * n_tiles; i++)
                    partial[i] =
                        vdot(partial[i], (vint)vload(w + (step * n_tiles + i % n_tiles) * LANES),
                             vsplat_quad((const int8_t *)(x + step * n_rows + i / n_tiles)), bits);
                forget_memory(); /* or the compiler reorders the sums, and runs out of registers */
            }
            UNROLL
            for (int i = 0; i < n_rows * n_tiles; i++)
                sum[i] = vdot_finish(sum[i], partial[i], bits);
        }
        UNROLL
        for (int i = 0; i < n_rows * n_tiles; i++) total += (vbits)sum[i];
    }
    return (vfloat)total;
}

/* As many sums as suit 16 registers, and as many as suit 32. Floats have 0 bits. */
#define MULTIPLIER(name, n_tiles, n_rows, bits)                                                    \
    static void name(const void *job, int task, int thread) {                                      \
        (void)task;                                                                                \
        char *chunk = cached(job, thread);                                                         \
        keep(chunk, (bits) ? multiply_ints(chunk, n_tiles, n_rows, bits)                           \
                           : multiply_floats(chunk, n_tiles, n_rows));                             \
    }

MULTIPLIER(floats_3x4, 3, 4, 0)
MULTIPLIER(floats_4x4, 4, 4, 0)
MULTIPLIER(int4_2x4, 2, 4, 4)
MULTIPLIER(int4_4x4, 4, 4, 4)
MULTIPLIER(int5_2x4, 2, 4, 5)
MULTIPLIER(int5_4x4, 4, 4, 5)
MULTIPLIER(int6_2x4, 2, 4, 6)
MULTIPLIER(int6_4x4, 4, 4, 6)
MULTIPLIER(int8_2x4, 2, 4, 8)
MULTIPLIER(int8_4x4, 4, 4, 8)

#ifdef HAS_WORD_DOT
/* As in panel_paired.c, where one multiply of two int16 sums stands for two products. */
static void int8_paired(const void *job, int task, int thread) {
    (void)task;
    const vunsigned_words *w = (const vunsigned_words *)cached(job, thread);
    const float *x = (const float *)(w + 2 * STEPS * MOST_TILES);
    vbits sum[MOST_TILES] = {0};
    for (int pass = 0; pass < CACHED_PASSES; pass++) {
        for (int first = 0; first < STEPS; first += 4) {
            UNROLL
            for (int i = 0; i < 4 * MOST_TILES; i++) {
                const int step = first + i / MOST_TILES, t = i % MOST_TILES;
                const vunsigned_words *pair = w + 2 * (step * MOST_TILES + t);
                const vint products =
                    vdot_words((vwords)(pair[0] + (vunsigned_words)vsplat(x[2 * step])),
                               (vwords)(pair[1] + (vunsigned_words)vsplat(x[2 * step + 1])));
                sum[t] = (vbits)vpinned((vint)(sum[t] + (vbits)products));
            }
        }
        forget_memory();
    }
    keep(cached(job, thread), (vfloat)(sum[0] + sum[1] + sum[2] + sum[3]));
}
#endif

/* ---- Timing ---- */

void ISA(measure_ceilings)(struct cpu_ceilings *out, struct threads *threads, int n_threads,
                           void *memory, size_t n_bytes) {
    const struct job job = {memory};
    const int n_chunks = (int)(n_bytes / CHUNK_BYTES), n_cached = CACHED_TASKS * n_threads;
    const double floats = (double)CACHED_PASSES * STEPS * LANES, ints = 4 * floats;
    double *by_values = out->int_products;
    const struct {
        task_fn *task;
        int n_tasks;
        double each, *ceiling;
    } loops[] = {
        {read_one, n_chunks, CHUNK_BYTES, &out->memory_bytes},
        {read_one_ahead, n_chunks, CHUNK_BYTES, &out->memory_bytes},
        {read_four, n_chunks, CHUNK_BYTES, &out->memory_bytes},
        {read_four_ahead, n_chunks, CHUNK_BYTES, &out->memory_bytes},
        {read_cached, n_cached, (double)CACHED_PASSES * CACHED_BYTES, &out->cache_bytes},
        {floats_3x4, n_cached, 12 * floats, &out->float_products},
        {floats_4x4, n_cached, 16 * floats, &out->float_products},
        {int4_2x4, n_cached, 8 * ints, &by_values[VALUES_INT4]},
        {int4_4x4, n_cached, 16 * ints, &by_values[VALUES_INT4]},
        {int5_2x4, n_cached, 8 * ints, &by_values[VALUES_INT5]},
        {int5_4x4, n_cached, 16 * ints, &by_values[VALUES_INT5]},
        {int6_2x4, n_cached, 8 * ints, &by_values[VALUES_INT6]},
        {int6_4x4, n_cached, 16 * ints, &by_values[VALUES_INT6]},
        {int8_2x4, n_cached, 8 * ints, &by_values[VALUES_INT8]},
        {int8_4x4, n_cached, 16 * ints, &by_values[VALUES_INT8]},
#ifdef HAS_WORD_DOT
        {int8_paired, n_cached, MOST_TILES * ints, &by_values[VALUES_INT8]},
#endif
    };
    *out = (struct cpu_ceilings){0};
    threads_run(threads, fill, &job, n_chunks);
    for (int run = 0; run < N_RUNS; run++) {
        for (size_t i = 0; i < COUNT_OF(loops); i++) {
            const double start_ms = clock_ms();
            threads_run(threads, loops[i].task, &job, loops[i].n_tasks);
            const double rate = loops[i].each * loops[i].n_tasks / (clock_ms() - start_ms) * 1e3;
            *loops[i].ceiling = fmax(*loops[i].ceiling, rate);
        }
    }
    /* What serves wide weights serves narrow ones. */
    for (int v = VALUES_INT6; v >= VALUES_INT4; v--)
        by_values[v] = fmax(by_values[v], by_values[v + 1]);
}
