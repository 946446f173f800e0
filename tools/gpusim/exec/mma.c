/* D [16, 8] = A [16, K] B [K, 8] + C on tensor cores.
 *
 * Lanes 4g to 4g + 3 hold 16 bytes of a register side by side. In A's register r those are a run of
 * row g + 8 (r % 2), the (r / 2)-th along K. In B's register r they are the r-th run of column g.
 * In lane 4g + t, register e of C and D is row g + 8 (e / 2), column 2t + e % 2.
 *
 * Products are exact. Those at even and at odd places along K are summed in f32, and then C is
 * added. */
#include "tools/gpusim/exec/address.h"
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

/* The slots of an instruction's operands. */
struct fragments {
    const uint32_t *a[4], *b[2], *c[4];
    uint32_t *d[4];
};

INLINE void multiply_fragments(struct warp *w, const struct fragments *f, enum type type,
                               int n_runs) {
    _Alignas(VECTOR_BYTES) uint64_t a[2][2][N_LANES], b[N_LANES], b_rows[8][8];
    for (int r = 0; r < n_runs; r++) {
        for (int h = 0; h < 2; h++) halves_widen((float *)a[h][r], f->a[2 * r + h], type);
        halves_widen((float *)b, f->b[r], type);
        EACH(g, 8) {
            b_rows[4 * r][g] = b[4 * g], b_rows[4 * r + 1][g] = b[4 * g + 1];
            b_rows[4 * r + 2][g] = b[4 * g + 2], b_rows[4 * r + 3][g] = b[4 * g + 3];
        }
    }
    _Alignas(VECTOR_BYTES) float sums[4 * N_LANES], d[4][N_LANES];
    for (int h = 0; h < 2; h++) {
        multiply_rows((void *)sums, a[h], (void *)b_rows, n_runs);
        const uint32_t *even = f->c[2 * h], *odd = f->c[2 * h + 1];
        EACH_LANE(i) {
            d[2 * h][i] = sums[4 * i] + sums[4 * i + 1] + float_at(even, i);
            d[2 * h + 1][i] = sums[4 * i + 2] + sums[4 * i + 3] + float_at(odd, i);
        }
    }
    for (int e = 0; e < 4; e++) {
        uint32_t *result = f->d[e];
        EACH_LANE(i) put_float(result, i, d[e][i]);
    }
    w->block->out->n_mmas++;
}

INLINE void multiply_halves(struct warp *w, const struct instr *in, int n_runs) {
    struct fragments f;
    for (int r = 0; r < 2 * n_runs; r++) f.a[r] = words(w, in, FIRST_A + r);
    for (int r = 0; r < n_runs; r++) f.b[r] = words(w, in, FIRST_A + 2 * n_runs + r);
    for (int e = 0; e < 4; e++)
        f.d[e] = words(w, in, e), f.c[e] = words(w, in, FIRST_A + 3 * n_runs + e);
    multiply_fragments(w, &f, in->type[1], n_runs);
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

/* ---- wgmma, with A in registers: each of the four warps does an mma for every 8 columns ---- */

enum { GROUP_COLUMNS = 64, GROUP_A = GROUP_COLUMNS / 2, GROUP_B = GROUP_A + 4 };

/* Finds each column's two runs in shared memory, which are rows of 128 swizzled bytes. */
static void reach_columns(char *at[2][GROUP_COLUMNS], struct warp *w, struct product p) {
    const uint32_t start = (p.descriptor & 0x3fff) * 16,
                   stride = (p.descriptor >> 32 & 0x3fff) * 16;
    const struct access a = {p.in, .space = SPACE_SHARED, INTENT_READ_FOR_WARP, 16, 16};
    if (p.descriptor >> 49 != 1 << 13)
        warp_fault(w, p.in, 0, FAULT_OTHER,
                   "only a swizzle of 128 bytes with no base offset is simulated");
    for (uint32_t run = 0; run < 2; run++) {
        for (uint32_t first = 0; first < GROUP_COLUMNS; first += N_LANES) {
            uint32_t offsets[N_LANES];
            EACH_LANE(i) {
                const uint32_t plain = start + (first + i) / 8 * stride + i % 8 * 128 + 16 * run;
                offsets[i] = plain ^ (plain >> 7 & 7) << 4;
            }
            address_reach_window(at[run] + first, w, &a, SPACE_SHARED, offsets, ALL_LANES);
        }
    }
}

OP(start_product) {
    for (int i = 0; i < 4; i++)
        if (*words(w, in, GROUP_B + 1 + i) != (i < 3))
            warp_fault(w, in, 0, FAULT_OTHER, "only D += A B, untransposed, is simulated");
    if (w->n_products == MAX_PRODUCTS)
        warp_fault(w, in, 0, FAULT_OTHER, "too many wgmma without a wait");
    const struct product p = w->products[w->n_products++] =
        (struct product){in, value_of(w, in, GROUP_B, 0), w->n_product_groups};
    char *at[2][GROUP_COLUMNS];
    reach_columns(at, w, p);

    _Alignas(SLOT_BYTES) uint32_t b[2][N_LANES];
    struct fragments f = {.b = {b[0], b[1]}};
    for (int r = 0; r < 4; r++) f.a[r] = words(w, in, GROUP_A + r);
    for (int octet = 0; octet < GROUP_COLUMNS / 8; octet++) {
        for (int i = 0; i < 16; i++) memcpy(&b[i / 8][i % 8 * 4], at[i / 8][8 * octet + i % 8], 16);
        for (int e = 0; e < 4; e++) f.c[e] = f.d[e] = words(w, in, 4 * octet + e);
        multiply_fragments(w, &f, TYPE_F16, 2);
    }
}

/* The products are long done. Reading their columns again shows a write that did not wait. */
OP(await_products) {
    char *at[2][GROUP_COLUMNS];
    uint32_t n_left = 0;
    for (const struct product *p = w->products; p < w->products + w->n_products; p++) {
        if (w->n_product_groups - p->group > *words(w, in, 0))
            reach_columns(at, w, *p);
        else
            w->products[n_left++] = *p;
    }
    w->n_products = n_left;
}

OP(commit_products) { w->n_product_groups++; }
OP(order_products) {}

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
    {"wgmma mma_async sync aligned m64n64k16 f32 f16 f16",
     "ddddddddddddddddddddddddddddddddsssssssss", start_product, FLOW_WHOLE_WARP},
    {"wgmma wait_group sync aligned", "s", await_products, FLOW_WHOLE_WARP},
    {"wgmma commit_group sync aligned", "", commit_products, FLOW_WHOLE_WARP},
    {"wgmma fence sync aligned", "", order_products, FLOW_WHOLE_WARP},
    {0},
};
