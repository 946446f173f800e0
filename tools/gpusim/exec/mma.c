/* D [16, 8] = A [16, K] B [K, 8] + C on tensor cores.
 *
 * Lanes 4g to 4g + 3 hold 16 bytes of a register side by side. In A's register r those are a run of
 * row g + 8 (r % 2), the (r / 2)-th along K. In B's register r they are the r-th run of column g.
 * In lane 4g + t, register e of C and D is row g + 8 (e / 2), column 2t + e % 2.
 *
 * Products are exact. Those at even and at odd places along K are summed in f32, and then C is
 * added. */
#include "tools/gpusim/exec/halves.h"
#include "tools/gpusim/exec/ops.h"

enum { FIRST_A = 4 };

#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

/* A pair is two floats that are neighbours along K. */
typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t pairs __attribute__((vector_size(VECTOR_BYTES)));
enum { ROW_VECTORS = 8 * sizeof(uint64_t) / VECTOR_BYTES, ROWS_AT_ONCE = 8 / ROW_VECTORS };

static int count_runs(const struct instr *in) { return (in->n_operands - 8) / 3; }

/* For each of 8 rows and 8 columns, a pair of sums: over the even and the odd places along K. */
INLINE void multiply_rows(floats sums[8][ROW_VECTORS], uint64_t a[2][N_LANES],
                          floats b[8][ROW_VECTORS], int n_runs) {
    for (int first = 0; first < 8; first += ROWS_AT_ONCE) {
        floats held[8] = {0};
        for (int k = 0; k < 4 * n_runs; k++) {
            for (int i = 0; i < 8; i++) {
                const uint64_t pair = a[k / 4][4 * (first + i / ROW_VECTORS) + k % 4];
                held[i] += (floats)((pairs){0} + pair) * b[k][i % ROW_VECTORS];
            }
        }
        for (int i = 0; i < 8; i++) sums[first + i / ROW_VECTORS][i % ROW_VECTORS] = held[i];
    }
}

INLINE void multiply_halves(struct warp *w, const struct instr *in, int n_runs) {
    _Alignas(VECTOR_BYTES) uint64_t a[2][2][N_LANES], b[N_LANES], b_rows[8][8];
    for (int r = 0; r < n_runs; r++) {
        for (int h = 0; h < 2; h++)
            halves_widen((float *)a[h][r], words(w, in, FIRST_A + 2 * r + h), in->type[1]);
        halves_widen((float *)b, words(w, in, FIRST_A + 2 * n_runs + r), in->type[1]);
        EACH(g, 8) {
            b_rows[4 * r][g] = b[4 * g], b_rows[4 * r + 1][g] = b[4 * g + 1];
            b_rows[4 * r + 2][g] = b[4 * g + 2], b_rows[4 * r + 3][g] = b[4 * g + 3];
        }
    }
    _Alignas(VECTOR_BYTES) float sums[4 * N_LANES], d[4][N_LANES];
    for (int h = 0; h < 2; h++) {
        multiply_rows((void *)sums, a[h], (void *)b_rows, n_runs);
        const uint32_t *even = words(w, in, FIRST_A + 3 * n_runs + 2 * h);
        const uint32_t *odd = words(w, in, FIRST_A + 3 * n_runs + 2 * h + 1);
        EACH_LANE(i) {
            d[2 * h][i] = sums[4 * i] + sums[4 * i + 1] + float_at(even, i);
            d[2 * h + 1][i] = sums[4 * i + 2] + sums[4 * i + 3] + float_at(odd, i);
        }
    }
    for (int e = 0; e < 4; e++) {
        uint32_t *result = words(w, in, e);
        EACH_LANE(i) put_float(result, i, d[e][i]);
    }
    w->block->out->n_mmas++;
}

OP(multiply_8_halves) { multiply_halves(w, in, 1); }
OP(multiply_16_halves) { multiply_halves(w, in, 2); }

static int32_t dot_bytes(const struct instr *in, const uint8_t a[16], const uint8_t b[16]) {
    const int a_sign = in->type[1] & TYPE_SIGNED ? 128 : 0;
    const int b_sign = in->type[2] & TYPE_SIGNED ? 128 : 0;
    int32_t sum = 0;
    for (int k = 0; k < 16; k++) sum += ((a[k] ^ a_sign) - a_sign) * ((b[k] ^ b_sign) - b_sign);
    return sum;
}

OP(multiply_bytes) {
    const int n_runs = count_runs(in);
    uint32_t d[4][N_LANES];
    for (int e = 0; e < 4; e++) {
        for (int i = 0; i < N_LANES; i++) {
            int64_t sum = (int32_t)words(w, in, FIRST_A + 3 * n_runs + e)[i];
            for (int r = 0; r < n_runs; r++) {
                const uint32_t *a = words(w, in, FIRST_A + 2 * r + e / 2) + i / 4 * 4;
                const uint32_t *b =
                    words(w, in, FIRST_A + 2 * n_runs + r) + (i % 4 * 2 + e % 2) * 4;
                sum += dot_bytes(in, (const uint8_t *)a, (const uint8_t *)b);
            }
            if (in->flags & FLAG_SAT && sum != (int32_t)sum) sum = sum < 0 ? INT32_MIN : INT32_MAX;
            d[e][i] = (uint32_t)sum;
        }
    }
    for (int e = 0; e < 4; e++) memcpy(words(w, in, e), d[e], SLOT_BYTES);
    w->block->out->n_mmas++;
}

#define MMA "mma sync aligned row col "
#define ONE_RUN "ddddsssssss"
#define TWO_RUNS "ddddssssssssss"

const struct op_row mma_ops[] = {
    {MMA "m16n8k16 f32 f16 f16 f32", TWO_RUNS, multiply_16_halves, FLOW_WHOLE_WARP},
    {MMA "m16n8k16 f32 bf16 bf16 f32", TWO_RUNS, multiply_16_halves, FLOW_WHOLE_WARP},
    {MMA "m16n8k8 f32 f16 f16 f32", ONE_RUN, multiply_8_halves, FLOW_WHOLE_WARP},
    {MMA "m16n8k8 f32 bf16 bf16 f32", ONE_RUN, multiply_8_halves, FLOW_WHOLE_WARP},
    {MMA "m16n8k32 satfinite? s32 s8|u8 s8|u8 s32", TWO_RUNS, multiply_bytes, FLOW_WHOLE_WARP},
    {MMA "m16n8k16 satfinite? s32 s8|u8 s8|u8 s32", ONE_RUN, multiply_bytes, FLOW_WHOLE_WARP},
    {0},
};
