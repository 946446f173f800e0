/* D [16, 8] = A [16, K] B [K, 8] + C on tensor cores.
 *
 * Lanes 4g to 4g + 3 hold 16 bytes of a register side by side. In A's register r those are a run of
 * row g + 8 (r % 2), the (r / 2)-th along K. In B's register r they are the r-th run of column g.
 * In lane 4g + t, register e of C and D is row g + 8 (e / 2), column 2t + e % 2.
 *
 * Products are exact. They are summed in f32 along K, and then added to C. */
#include "tools/gpusim/exec/halves.h"
#include "tools/gpusim/exec/ops.h"

enum { FIRST_A = 4 };

typedef float octet __attribute__((vector_size(8 * sizeof(float))));

static int count_runs(const struct instr *in) { return (in->n_operands - 8) / 3; }

INLINE void multiply_halves(struct warp *w, const struct instr *in, int n_runs) {
    float a[4][N_HALVES], b[2][N_HALVES];
    for (int r = 0; r < 2 * n_runs; r++) halves_widen(a[r], words(w, in, FIRST_A + r), in->type[1]);
    for (int r = 0; r < n_runs; r++)
        halves_widen(b[r], words(w, in, FIRST_A + 2 * n_runs + r), in->type[1]);

    /* The rows of B, with the even columns first. */
    octet b_rows[16];
    for (int k = 0; k < 8 * n_runs; k++) {
        const float *x = &b[k / 8][k % 8];
        b_rows[k] = (octet){x[0], x[16], x[32], x[48], x[8], x[24], x[40], x[56]};
    }
    float sums[4][N_LANES];
    for (int h = 0; h < 2; h++) {
        octet rows[8] = {0};
        for (int k = 0; k < 8 * n_runs; k++)
            for (int g = 0; g < 8; g++) rows[g] += a[k / 8 * 2 + h][8 * g + k % 8] * b_rows[k];
        for (int g = 0; g < 8; g++) {
            memcpy(&sums[2 * h][4 * g], &rows[g], 16);
            memcpy(&sums[2 * h + 1][4 * g], (const char *)&rows[g] + 16, 16);
        }
    }
    for (int e = 0; e < 4; e++) {
        const uint32_t *c = words(w, in, FIRST_A + 3 * n_runs + e);
        EACH_LANE(i) sums[e][i] += float_at(c, i);
    }
    for (int e = 0; e < 4; e++) {
        uint32_t *d = words(w, in, e);
        EACH_LANE(i) put_float(d, i, sums[e][i]);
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
