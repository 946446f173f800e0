/* RoPE, the cache write and attention, on two sequences whose pages are interleaved. */
#include "base/half.h"
#include "base/util.h"
#include "tests/support/rig.h"

#include <math.h>

enum { N_SEQS = 2, MAX_PAGES = 20, SPOILT_ROW = 33 };

struct problem {
    int n_heads, n_kv_heads, head_size, n_rotary;
    bool gated, normed;
    int page_tokens, lengths[N_SEQS];
    float spread; /* of the inputs; 0 for 2 */
};

/* How a problem is run. */
struct way {
    enum kv_type type;
    int chunk, n_threads;
    bool still; /* keys are neither normed nor turned, so all devices round the same numbers */

    /* If not 0, this is the first sequence's input in row SPOILT_ROW, so far from the row's end. */
    float spoilt;
    int spoilt_from_end;
};

static const enum kv_type types[] = {KV_F16, KV_Q8_0};

struct run {
    struct attention a;
    struct tensor *qkv, *angles, *y;
    struct vector *frequencies;
    float *input, *output;
};

static void forward(struct backend *be, const void *arg) {
    const struct run *r = arg;
    op_write(be, r->qkv, r->input);
    op_rope_angles(be, r->angles, r->frequencies);
    op_rope_and_cache(be, r->qkv, r->angles, &r->a);
    op_attention(be, r->y, r->qkv, &r->a);
    op_read(be, r->output, r->y);
}

static size_t n_outputs(const struct problem *p) {
    return (size_t)(p->lengths[0] + p->lengths[1]) * (size_t)p->n_heads * (size_t)p->head_size;
}

static struct run prepare(struct rig *rig, const struct problem *p, struct way way) {
    const int max_rows = N_SEQS * way.chunk;
    const bool normed = p->normed && !way.still;
    const float turn = way.still ? 0 : 0.5f;
    const int n = p->head_size, width = (p->n_heads * (p->gated ? 2 : 1) + 2 * p->n_kv_heads) * n;
    const size_t layer_bytes =
        (size_t)(2 * p->n_kv_heads * p->page_tokens) * (size_t)KV_BYTES(way.type, n);
    const struct run r = {
        .a = {p->n_heads, p->n_kv_heads, n, p->n_rotary, p->gated,
              normed ? rig_vector(rig, n, 1, 1, 0.5f) : NULL,
              normed ? rig_vector(rig, n, 2, 1, 0.5f) : NULL, 1e-6f, .page_offset = layer_bytes},
        .qkv = rig_tensor(rig, width, TENSOR_PLAIN),
        .angles = rig_tensor(rig, p->n_rotary, TENSOR_PLAIN),
        .y = rig_tensor(rig, p->n_heads * n, TENSOR_MATMUL_INPUT),
        .frequencies = rig_vector(rig, p->n_rotary / 2, 3, turn, turn),
        .input = rig_array(rig, (size_t)max_rows * (size_t)width, sizeof(float)),
        .output = rig_array(rig, (size_t)max_rows * (size_t)(p->n_heads * n), sizeof(float)),
    };
    backend_attention(rig->be, &r.a);
    rig_load(rig, (struct pool_shape){2 * layer_bytes, N_SEQS * MAX_PAGES,
                                      .page_tokens = p->page_tokens});
    return r;
}

/* Feeds both sequences `chunk` rows a step. Returns all the first's outputs, then the second's. */
static float *solve(const char *device, const struct problem *p, struct way way) {
    const int chunk = way.chunk;
    struct rig rig = rig_open_with((struct backend_options){.device = device,
                                                            .n_threads = way.n_threads,
                                                            .max_rows = N_SEQS * chunk,
                                                            .kv_type = way.type});
    const struct run r = prepare(&rig, p, way);
    float *all = calloc(n_outputs(p), sizeof *all);
    int32_t blocks[N_SEQS * MAX_PAGES];
    for (int i = 0; i < N_SEQS * MAX_PAGES; i++) blocks[i] = i * 7 % (N_SEQS * MAX_PAGES);
    int32_t *positions = rig_array(&rig, (size_t)N_SEQS * (size_t)chunk, sizeof *positions);

    for (int done = 0; done < max_int(p->lengths[0], p->lengths[1]); done += chunk) {
        struct batch_seq seqs[N_SEQS];
        struct batch batch = {.n_seqs = N_SEQS,
                              .n_blocks = COUNT_OF(blocks),
                              .seqs = seqs,
                              .positions = positions,
                              .blocks = blocks};
        for (int s = 0; s < N_SEQS; s++) {
            const int n_rows = max_int(0, min_int(chunk, p->lengths[s] - done));
            seqs[s] = (struct batch_seq){.first_row = batch.n_rows,
                                         .n_rows = n_rows,
                                         .position = min_int(done, p->lengths[s]),
                                         .pages_at = s * MAX_PAGES};
            for (int i = 0; i < n_rows; i++) positions[batch.n_rows++] = done + i;
            for (int i = 0; i < n_rows * r.qkv->width; i++)
                r.input[seqs[s].first_row * r.qkv->width + i] =
                    (p->spread ? p->spread : 2) *
                    rig_uniform(10 + (uint64_t)s, (size_t)done * (size_t)r.qkv->width + (size_t)i);
        }
        if (way.spoilt && done / chunk == SPOILT_ROW / chunk)
            r.input[(SPOILT_ROW - done + 1) * r.qkv->width - way.spoilt_from_end] = way.spoilt;
        rig_run(&rig, &batch, forward, &r);
        for (int s = 0; s < N_SEQS; s++)
            memcpy(all + (s * p->lengths[0] + seqs[s].position) * r.y->width,
                   r.output + seqs[s].first_row * r.y->width,
                   (size_t)seqs[s].n_rows * (size_t)r.y->width * sizeof *all);
    }
    rig_close(&rig);
    return all;
}

static struct way in_chunks(enum kv_type type, int chunk, int n_threads) {
    return (struct way){.type = type, .chunk = chunk, .n_threads = n_threads};
}

static const struct problem problems[] = {
    {1, 1, 32, 32, false, false, 32, {1, 2}, 0},
    {3, 1, 64, 64, false, false, 32, {31, 33}, 0},
    {4, 2, 128, 128, false, true, 64, {65, 32}, 0},
    {4, 1, 256, 64, true, true, 32, {40, 7}, 0},
    {2, 2, 96, 22, true, false, 128, {9, 130}, 0},
    {40, 1, 32, 16, false, true, 32, {5, 3}, 0},    /* more heads to a KV head than a group holds */
    {3, 1, 32, 32, false, true, 32, {530, 257}, 0}, /* three spans, and just over one */
    {8, 1, 96, 32, false, false, 32, {34, 2}, 0},   /* enough queries for cuda to walk at once */
    {8, 1, 256, 64, true, true, 32, {34, 1}, 0},
};

static void expect_the_reference_s(const char *device, const struct problem *p, struct way way,
                                   double tolerance) {
    float *got = solve(device, p, way);
    way.chunk = 600;
    float *wanted = solve("reference", p, way);
    expect_near(got, wanted, n_outputs(p), tolerance, input_rounding(device), "attention");
    free(got);
    free(wanted);
}

/* A key that differs in its last bit can round to the neighbouring F16, 1e-3 away. On cuda, the
 * queries and the softmax's weights are F16 too. */
TEST_ON_KERNELS(attention, matches_the_reference_around_every_tile) {
    for (const struct problem *p = problems; p < problems + COUNT_OF(problems); p++)
        expect_the_reference_s(device, p, in_chunks(KV_F16, 50, 2), is_cuda(device) ? 2e-3 : 1e-3);
}

/* Given the same keys, all devices store the same integers, and only sums differ. cuda also rounds
 * an integer times its scale to F16. A turned key that differs in its last bit can round to the
 * neighbouring integer, 2e-2 away. */
TEST_ON_KERNELS(attention, matches_the_reference_with_q8_0_too) {
    for (const struct problem *p = problems; p < problems + COUNT_OF(problems); p++) {
        struct way way = in_chunks(KV_Q8_0, 50, 2);
        expect_the_reference_s(device, p, way, 2e-2);
        way.still = true;
        expect_the_reference_s(device, p, way, is_cuda(device) ? 3e-3 : 2e-5);
    }
}

/* A sequence's first row attends to itself alone, so its output is its value, as cached. */
TEST_ON_DEVICES(attention, q8_0_gives_each_value_the_nearest_of_its_group_s_steps) {
    enum { SIZE = 128 };
    const struct problem p = {1, 1, SIZE, 32, false, false, 32, {1, 1}, 1000};
    float *y = solve(device, &p, in_chunks(KV_Q8_0, 1, 1));
    for (int first = 0; first < SIZE; first += KV_GROUP) {
        float x[KV_GROUP], largest = 0;
        for (int i = 0; i < KV_GROUP; i++) {
            x[i] = p.spread * rig_uniform(10, 2 * SIZE + first + i);
            largest = fmaxf(largest, fabsf(x[i]));
        }
        const float step = float_from_f16(f16_from_float(largest / 127));
        for (int i = 0; i < KV_GROUP; i++) x[i] = step * rintf(x[i] / step);
        expect_near(y + first, x, KV_GROUP, 0, input_rounding(device), "a value");
    }
    free(y);
}

static void expect_same_bits_in_chunks(const char *device, enum kv_type type, const int ways[][2],
                                       int n_ways) {
    for (const struct problem *p = problems; p < problems + COUNT_OF(problems); p++) {
        float *whole = solve(device, p, in_chunks(type, 600, 1));
        for (int i = 0; i < n_ways; i++) {
            float *chunked = solve(device, p, in_chunks(type, ways[i][0], ways[i][1]));
            expect_same_bits(chunked, whole, n_outputs(p), kv_type_name(type));
            free(chunked);
        }
        free(whole);
    }
}

TEST_ON_KERNELS(attention, has_the_same_bits_at_any_chunk_size_on_any_threads) {
    static const int ways[][2] = {{1, 3}, {33, 3}, {1, 1}, {7, 2}, {256, 1}};
    expect_same_bits_in_chunks(device, KV_F16, ways, COUNT_OF(ways));
    expect_same_bits_in_chunks(device, KV_Q8_0, ways, is_cuda(device) ? 2 : COUNT_OF(ways));
}

/* Two threads take the spans of a few rows in waves of 4,096 positions. On cuda, spans grow from
 * there on. */
TEST_ON_KERNELS(attention, has_the_same_bits_when_spans_go_in_several_waves) {
    const struct problem p = {1, 1, 32, 32, false, false, 256, {4400, 4100}, 0};
    float *walked = solve(device, &p, in_chunks(KV_F16, 600, 1));
    float *split = solve(device, &p, in_chunks(KV_F16, 27, 2));
    expect_same_bits(split, walked, n_outputs(&p), "attention");
    free(walked);
    free(split);
}

static size_t count_finite(const float *y, size_t n) {
    size_t n_finite = 0;
    for (size_t i = 0; i < n; i++) n_finite += isfinite(y[i]) != 0;
    return n_finite;
}

/* The smaller spreads make q8_0's scales subnormal, and zero. */
TEST_ON_DEVICES(attention, values_beyond_the_range_of_f16_stay_finite) {
    static const float spreads[] = {1e6f, 1e8f, 1e-5f, 1e-9f};
    for (size_t i = 0; i < COUNT_OF(spreads) * COUNT_OF(types); i++) {
        const struct problem p = {2, 1, 32, 32, false, false, 32, {20, 3}, spreads[i / 2]};
        float *y = solve(device, &p, in_chunks(types[i % 2], 20, 1));
        cr_expect_eq(count_finite(y, n_outputs(&p)), n_outputs(&p), "case %zu", i);
        free(y);
    }
}

TEST_ON_DEVICES(attention, q8_0_turns_a_key_or_value_that_is_not_finite_into_nan) {
    enum { SIZE = 64, LENGTH = 44 };
    static const float spoilt[] = {NAN, INFINITY, -INFINITY};
    const struct problem p = {1, 1, SIZE, 32, false, false, 32, {LENGTH, 40}, 0};
    for (size_t i = 0; i < 2 * COUNT_OF(spoilt); i++) {
        struct way way = in_chunks(KV_Q8_0, 11, 2);
        way.spoilt = spoilt[i / 2];
        way.spoilt_from_end = 5 + (int)(i % 2) * SIZE; /* in the value, or in the key */

        float *y = solve(device, &p, way);

        cr_expect_eq(count_finite(y, SPOILT_ROW * SIZE), SPOILT_ROW * SIZE, "case %zu", i);
        for (int row = SPOILT_ROW; row < LENGTH; row++)
            cr_expect(isnan(y[(row + 1) * SIZE - 5]), "case %zu, row %d", i, row);
        cr_expect_eq(count_finite(y + LENGTH * SIZE, 40 * SIZE), 40 * SIZE, "the other sequence");
        free(y);
    }
}
