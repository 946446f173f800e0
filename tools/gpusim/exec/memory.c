/* Loads, stores and atomics. */
#include "tools/gpusim/exec/address.h"
#include "tools/gpusim/exec/ops.h"

#include <math.h>

/* The address is the operand after the results. */
static void reach(char *at[], struct warp *w, const struct instr *in, enum intent intent,
                  uint32_t n_bytes, uint32_t lanes) {
    const struct access a = {in, in->n_results, in->offset[0], in->space, intent, n_bytes, n_bytes};
    address_reach(at, w, &a, lanes);
}

static uint64_t read_bytes(const char *at, unsigned n_bytes) {
    if (n_bytes == 4) return *(const uint32_t *)at;
    if (n_bytes == 8) return *(const uint64_t *)at;
    return n_bytes == 2 ? *(const uint16_t *)at : *(const uint8_t *)at;
}

static void write_bytes(char *at, uint64_t x, unsigned n_bytes) {
    if (n_bytes == 4)
        *(uint32_t *)at = (uint32_t)x;
    else if (n_bytes == 8)
        *(uint64_t *)at = x;
    else if (n_bytes == 2)
        *(uint16_t *)at = (uint16_t)x;
    else
        *at = (char)x;
}

/* A parameter that is named outright is the same in every lane. */
static bool load_named_param(struct warp *w, const struct instr *in, uint32_t lanes) {
    if (in->space != SPACE_PARAM || !(in->operand[in->n_results] & OPERAND_CONSTANT)) return false;
    const unsigned size = type_bytes(in->type[0]);
    const uint32_t offset = *words(w, in, in->n_results) + (uint32_t)in->offset[0];
    if ((uint64_t)offset + size * in->n_elements > w->block->kernel->param_bytes) return false;
    for (int e = 0; e < in->n_elements; e++) {
        const char *at = w->block->launch->params + offset + e * size;
        const uint64_t x = extend(read_bytes(at, size), in->type[0]);
        for (int half = 0; half <= is_wide(in, e); half++) {
            uint32_t *d = words(w, in, e) + half * N_LANES;
            EACH_LANE(i) d[i] = pick(lanes & lane_bit[i], (uint32_t)(x >> 32 * half), d[i]);
        }
    }
    return true;
}

/* n words from every lane, each to a slot of its own. */
INLINE void load_words(struct warp *w, const struct instr *in, char *const at[], int n) {
    uint32_t rows[4 * N_LANES], *d[4];
    for (int i = 0; i < N_LANES; i++) memcpy(&rows[n * i], at[i], 4 * (size_t)n);
    for (int k = 0; k < n; k++)
        d[k] = is_wide(in, 0) ? words(w, in, k / 2) + k % 2 * N_LANES : words(w, in, k);
    EACH_LANE(i) {
        d[0][i] = rows[n * i];
        if (n > 1) d[1][i] = rows[n * i + 1];
        if (n > 2) d[2][i] = rows[n * i + 2], d[3][i] = rows[n * i + 3];
    }
}

OP(load) {
    if (load_named_param(w, in, lanes)) return;
    const unsigned size = type_bytes(in->type[0]), n_bytes = size * in->n_elements;
    char *at[N_LANES];
    reach(at, w, in, INTENT_READ, n_bytes, lanes);
    const unsigned results = (1U << in->n_elements) - 1;
    const bool fits_slots = size >= 4 && (in->wide & results) == (size == 8 ? results : 0);
    if (lanes == ALL_LANES && fits_slots && n_bytes <= 16) {
        if (n_bytes == 4) load_words(w, in, at, 1);
        if (n_bytes == 8) load_words(w, in, at, 2);
        if (n_bytes == 16) load_words(w, in, at, 4);
        return;
    }
    for (int e = 0; e < in->n_elements; e++) {
        EACH_OF(i, lanes)
        set_value(w, in, e, i, extend(read_bytes(at[i] + e * size, size), in->type[0]));
    }
}

OP(store) {
    const unsigned size = type_bytes(in->type[0]);
    char *at[N_LANES];
    reach(at, w, in, INTENT_WRITE, size * in->n_elements, lanes);
    for (int e = 0; e < in->n_elements; e++) {
        const uint32_t *slot = words(w, in, 1 + e);
        EACH_OF(i, lanes) write_bytes(at[i] + e * size, wide_at(slot, i), size);
    }
}

static float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }

/* Atomic additions of f32 in global memory flush subnormal numbers to zero. */
static uint64_t add_floats(const struct instr *in, uint64_t old, uint64_t x) {
    if (in->type[0] == TYPE_F64) return double_bits(double_from_bits(old) + double_from_bits(x));
    const float a = float_from_bits((uint32_t)old), b = float_from_bits((uint32_t)x);
    return result_bits(in->space == SPACE_SHARED ? a + b : flushed(flushed(a) + flushed(b)));
}

OP(update) {
    const unsigned size = type_bytes(in->type[0]);
    char *at[N_LANES];
    reach(at, w, in, INTENT_UPDATE, size, lanes);
    EACH_OF(i, lanes) {
        const uint64_t old = read_bytes(at[i], size), x = value_of(w, in, in->n_results + 1, i);
        uint64_t next;
        if (in->combine == COMBINE_CAS)
            next = old == extend(x, in->type[0]) ? value_of(w, in, 3, i) : old;
        else
            next = in->type[0] & TYPE_FLOAT ? add_floats(in, old, x) : ops_combine(in, old, x);
        write_bytes(at[i], next, size);
        if (in->n_results) set_value(w, in, 0, i, old);
    }
}

/* Lanes 8m to 8m + 7 name the rows of matrix m, and each row goes to four lanes. */
OP(load_matrices) {
    char *at[N_LANES];
    reach(at, w, in, INTENT_READ_FOR_WARP, 16, ALL_LANES >> (N_LANES - 8 * in->n_elements));
    for (int m = 0; m < in->n_elements; m++) {
        uint16_t *d = (uint16_t *)words(w, in, m), rows[8][8];
        if (!(in->flags & FLAG_TRANSPOSE)) {
            for (int r = 0; r < 8; r++) memcpy(d + 8 * r, at[8 * m + r], 16);
            continue;
        }
        for (int r = 0; r < 8; r++) memcpy(rows[r], at[8 * m + r], 16);
        for (int c = 0; c < 8; c++)
            for (int r = 0; r < 8; r++) d[8 * c + r] = rows[r][c];
    }
}

ON_WIDES(to_generic, a + address_window(in->space))
ON_WIDES(from_generic, a - address_window(in->space))

/* Every access is in order already, and there are no caches. */
OP(nothing) {}

#define SPACES " global|shared|shared::cta|local|param|const?"
#define SCOPES " cta|gpu|sys?"
#define HINTS " L1::evict_normal|L1::evict_first|L1::evict_last|L1::no_allocate? L2::cache_hint?"
#define DATA " v2|v4? b8|u8|s8|b16|u16|s16|b32|u32|s32|f32|b64|u64|s64|f64"
#define ATOMIC " relaxed|acquire|release|acq_rel? global|shared|shared::cta?" SCOPES
#define INTEGERS " b32|u32|s32|b64|u64|s64"

/* clang-format off */
const struct op_row memory_ops[] = {
    {"ld weak|volatile|relaxed|acquire? nc? ca|cg|cs|lu|cv? L2::64B|L2::128B|L2::256B?"
     SCOPES SPACES HINTS DATA, "Da", load, FLOW_MASKED},
    {"st weak|volatile|relaxed|release? wb|cg|cs|wt?" SCOPES SPACES HINTS DATA, "aS", store, FLOW_MASKED},
    {"atom and|or|xor|add|min|max|inc|dec|exch" ATOMIC INTEGERS, "das", update, FLOW_MASKED},
    {"atom add" ATOMIC " f32|f64", "das", update, FLOW_MASKED},
    {"atom cas" ATOMIC " b16|b32|b64", "dass", update, FLOW_MASKED},
    {"red and|or|xor|add|min|max|inc|dec" ATOMIC INTEGERS, "as", update, FLOW_MASKED},
    {"red add" ATOMIC " f32|f64", "as", update, FLOW_MASKED},
    {"ldmatrix sync aligned m8n8 x1|x2|x4 trans? shared|shared::cta b16", "Da", load_matrices, FLOW_WHOLE_WARP},
    {"cvta global|shared|local|param|const u64", "ds", to_generic},
    {"cvta to global|shared|local|param|const u64", "ds", from_generic},
    {"membar cta|gl|sys", "", nothing, FLOW_MASKED},
    {"fence sc|acq_rel? cta|gpu|sys", "", nothing, FLOW_MASKED},
    {"prefetch global? L2", "a", nothing, FLOW_MASKED},
    {"createpolicy fractional L2::evict_first b64", "ds", nothing, FLOW_MASKED},
    {"nanosleep u32", "s", nothing, FLOW_MASKED},
    {0},
};
/* clang-format on */
