/* Each decoder's comment gives a block's fields in file order. Scales and offsets are F16.
 *
 * The helpers take restrict pointers and shift by constants, so that the compiler vectorises them.
 */
#include "loader/stored_type.h"

#include "base/util.h"
#include "loader/iq3_s_grid.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are little-endian");

enum { F16_SIGN = 0x8000, GROUPS_PER_NEST = LAYOUT_NEST / LAYOUT_BLOCK };

static uint16_t load_half(const uint8_t *data) { return (uint16_t)(data[0] | data[1] << 8); }

/* The n low nibbles, then the n high ones. */
static inline void split_nibbles(uint8_t *restrict q, const uint8_t *restrict data, int n) {
    for (int i = 0; i < n; i++) q[i] = data[i] & 15;
    for (int i = 0; i < n; i++) q[n + i] = data[i] >> 4;
}

/* Bit i of the 32 at `bits` becomes bit 4 of q[i]. */
static inline void add_fifth_bits(uint8_t *restrict q, const uint8_t *restrict bits) {
    for (size_t i = 0; i < 4; i++) {
        /* Copy a byte to eight, keep bit j of copy j, and let the addition carry it to bit 7. */
        const uint64_t kept = (bits[i] * 0x0101010101010101U) & 0x8040201008040201U;
        uint64_t eight;
        memcpy(&eight, q + 8 * i, sizeof eight);
        eight |= ((kept + 0x7f7f7f7f7f7f7f7fU) & 0x8080808080808080U) >> 3;
        memcpy(q + 8 * i, &eight, sizeof eight);
    }
}

/* ORs the bits `mask` of each of 32 bytes, shifted down to bit 0, into q from bit 4 up. */
static inline void add_high_bits(uint8_t *restrict q, const uint8_t *restrict data, int shift,
                                 int mask) {
    for (int i = 0; i < 32; i++) q[i] |= (uint8_t)((data[i] >> shift & mask) << 4);
}

static inline void add_128(uint8_t *restrict q, const uint8_t *restrict data) {
    for (int i = 0; i < 32; i++) q[i] = data[i] ^ 0x80;
}

/* 256 pairs of bits, in two runs of 32 bytes. Byte i of a run serves column i of four groups. */
static inline void split_pairs(uint8_t *restrict q, const uint8_t *restrict data) {
    for (size_t run = 0; run < 2; run++, data += 32)
        for (int shift = 0; shift < 8; shift += 2, q += 32)
            for (int i = 0; i < 32; i++) q[i] = data[i] >> shift & 3;
}

/* The low nibble of each of n bytes, and then its high one. */
static inline void spread_nibbles(uint8_t *restrict q, const uint8_t *restrict data, size_t n) {
    for (size_t i = 0; i < n; i++) {
        q[2 * i] = data[i] & 15;
        q[2 * i + 1] = data[i] >> 4;
    }
}

static void decode_32_bits(const struct weight_row *out, const uint8_t *data, int n_cols) {
    memcpy(out->values, data, (size_t)n_cols * 4);
}

static void decode_16_bits(const struct weight_row *out, const uint8_t *data, int n_cols) {
    memcpy(out->values, data, (size_t)n_cols * 2);
}

static void decode_8_bits(const struct weight_row *out, const uint8_t *data, int n_cols) {
    memcpy(out->values, data, (size_t)n_cols);
}

/* scale, 32 signed bytes */
static void decode_q8_0(const struct weight_row *out, const uint8_t *data, int n_cols) {
    uint8_t *q = out->values;
    for (int b = 0; b < n_cols / 32; b++, data += 34, q += 32) {
        out->scale[b] = load_half(data);
        add_128(q, data + 2);
    }
}

/* scale, an offset or none, 32 fifth bits or none, 32 nibbles */
static inline void decode_nibbles(const struct weight_row *out, const uint8_t *data, int n_cols,
                                  bool has_offset, bool has_fifth_bits) {
    const int bits_at = has_offset ? 4 : 2, nibbles_at = bits_at + (has_fifth_bits ? 4 : 0);
    uint8_t *q = out->values;
    for (int b = 0; b < n_cols / 32; b++, data += nibbles_at + 16, q += 32) {
        out->scale[b] = load_half(data);
        if (has_offset) out->offset[b] = load_half(data + 2);
        split_nibbles(q, data + nibbles_at, 16);
        if (has_fifth_bits) add_fifth_bits(q, data + bits_at);
    }
}

static void decode_q4_0(const struct weight_row *out, const uint8_t *data, int n_cols) {
    decode_nibbles(out, data, n_cols, false, false);
}

static void decode_q4_1(const struct weight_row *out, const uint8_t *data, int n_cols) {
    decode_nibbles(out, data, n_cols, true, false);
}

static void decode_q5_0(const struct weight_row *out, const uint8_t *data, int n_cols) {
    decode_nibbles(out, data, n_cols, false, true);
}

static void decode_q5_1(const struct weight_row *out, const uint8_t *data, int n_cols) {
    decode_nibbles(out, data, n_cols, true, true);
}

/* Eight 6-bit factors. The first four are the low bits of first[]. The others have their low four
 * bits in rest[], from bit `shift`, and their high two at the top of first[]. */
static inline void unpack_factors(int8_t *restrict out, const uint8_t *restrict first,
                                  const uint8_t *restrict rest, int shift) {
    for (int i = 0; i < 4; i++) {
        out[i] = (int8_t)(first[i] & 63);
        out[4 + i] = (int8_t)((rest[i] >> shift & 15) | (first[i] >> 6) << 4);
    }
}

/* scale, negated offset, 12 bytes of factors, 256 fifth bits or none, four runs of 64 nibbles.
 * Byte i of the fifth bits serves column i of every group. */
static inline void decode_nested_nibbles(const struct weight_row *out, const uint8_t *data,
                                         int n_cols, bool has_fifth_bits) {
    const int nibbles_at = has_fifth_bits ? 48 : 16;
    uint8_t *q = out->values;
    for (size_t b = 0; b < (size_t)n_cols / 256; b++, data += nibbles_at + 128, q += 256) {
        out->scale[b] = load_half(data);
        out->offset[b] = load_half(data + 2) ^ F16_SIGN;
        unpack_factors(out->scale_factor + GROUPS_PER_NEST * b, data + 4, data + 12, 0);
        unpack_factors(out->offset_factor + GROUPS_PER_NEST * b, data + 8, data + 12, 4);
        for (size_t i = 0; i < 4; i++) split_nibbles(q + 64 * i, data + nibbles_at + 32 * i, 32);
        if (!has_fifth_bits) continue;
        for (size_t g = 0; g < GROUPS_PER_NEST; g++)
            add_high_bits(q + 32 * g, data + 16, (int)g, 1);
    }
}

static void decode_q4_k(const struct weight_row *out, const uint8_t *data, int n_cols) {
    decode_nested_nibbles(out, data, n_cols, false);
}

static void decode_q5_k(const struct weight_row *out, const uint8_t *data, int n_cols) {
    decode_nested_nibbles(out, data, n_cols, true);
}

/* two runs of 128 nibbles, two runs of 128 high bit pairs, 16 signed factors, scale */
static void decode_q6_k(const struct weight_row *out, const uint8_t *data, int n_cols) {
    uint8_t *q = out->values;
    for (size_t b = 0; b < (size_t)n_cols / 256; b++, data += 210) {
        for (size_t run = 0; run < 2; run++, q += 128) {
            split_nibbles(q, data + 64 * run, 64);
            for (size_t i = 0; i < 4; i++)
                add_high_bits(q + 32 * i, data + 128 + 32 * run, 2 * (int)i, 3);
        }
        memcpy(out->scale_factor + 16 * b, data + 192, 16);
        out->scale[b] = load_half(data + 208);
    }
}

/* 16 bytes with a scale's factor and above it an offset's, 256 bit pairs, scale, negated offset */
static void decode_q2_k(const struct weight_row *out, const uint8_t *data, int n_cols) {
    uint8_t *q = out->values;
    for (size_t b = 0; b < (size_t)n_cols / 256; b++, data += 84, q += 256) {
        for (size_t g = 0; g < 16; g++) {
            out->scale_factor[16 * b + g] = (int8_t)(data[g] & 15);
            out->offset_factor[16 * b + g] = (int8_t)(data[g] >> 4);
        }
        split_pairs(q, data + 16);
        out->scale[b] = load_half(data + 80);
        out->offset[b] = load_half(data + 82) ^ F16_SIGN;
    }
}

/* Where the bit is clear, 4 is taken off q. VALUES_FP4 holds 0 to 4 as they are, and -v as 8 + v.
 */
static inline void apply_third_bits(uint8_t *restrict q, const uint8_t *restrict bits, int shift) {
    for (int i = 0; i < 32; i++) q[i] = bits[i] >> shift & 1 ? q[i] : (uint8_t)(12 - q[i]);
}

/* 256 third bits, 256 bit pairs, 16 factors as nibbles and then as high bit pairs, scale */
static void decode_q3_k(const struct weight_row *out, const uint8_t *data, int n_cols) {
    uint8_t *q = out->values;
    for (size_t b = 0; b < (size_t)n_cols / 256; b++, data += 110, q += 256) {
        split_pairs(q, data + 32);
        for (size_t i = 0; i < 8; i++) apply_third_bits(q + 32 * i, data, (int)i);
        for (size_t g = 0; g < 16; g++) {
            const int low = data[96 + g % 8] >> g / 8 * 4 & 15;
            const int high = data[104 + g % 4] >> g / 4 * 2 & 3;
            out->scale_factor[16 * b + g] = (int8_t)((low | high << 4) - 32);
        }
        out->scale[b] = load_half(data + 108);
    }
}

/* scale, 8 factors as high bit pairs and then as nibbles, eight runs of 32 nibbles */
static void decode_iq4_xs(const struct weight_row *out, const uint8_t *data, int n_cols) {
    uint8_t *q = out->values;
    for (size_t b = 0; b < (size_t)n_cols / 256; b++, data += 136) {
        out->scale[b] = load_half(data);
        for (size_t g = 0; g < GROUPS_PER_NEST; g++, q += 32) {
            const int high = data[2 + g / 4] >> g % 4 * 2 & 3;
            const int low = data[4 + g / 2] >> g % 2 * 4 & 15;
            out->scale_factor[GROUPS_PER_NEST * b + g] = (int8_t)((low | high << 4) - 32);
            split_nibbles(q, data + 8 + 16 * g, 16);
        }
    }
}

/* scale, 64 indices into the grid as low bytes and then as ninth bits, 256 signs, 8 nibbles n for
 * the factors 2n + 1. VALUES_ODD4 holds 2d + 1 as 8 + d, and its negative as 7 - d. */
static void decode_iq3_s(const struct weight_row *out, const uint8_t *data, int n_cols) {
    uint8_t *q = out->values;
    for (size_t b = 0; b < (size_t)n_cols / 256; b++, data += 110) {
        out->scale[b] = load_half(data);
        for (size_t run = 0; run < 64; run++) {
            const int digits = iq3_s_grid[data[2 + run] | (data[66 + run / 8] >> run % 8 & 1) << 8];
            const int signs = data[74 + run / 2] >> run % 2 * 4;
            for (int i = 0; i < 4; i++)
                *q++ = (uint8_t)((8 | (digits >> 3 * i & 7)) ^ 15 * (signs >> i & 1));
        }
        for (size_t g = 0; g < GROUPS_PER_NEST; g++)
            out->scale_factor[GROUPS_PER_NEST * b + g] =
                (int8_t)(2 * (data[106 + g / 2] >> g % 2 * 4 & 15) + 1);
    }
}

/* 4 factors in E4M3, four runs of 16 nibbles. GGUF ignores a factor's sign, and takes 0x7f for 0.
 */
static void decode_nvfp4(const struct weight_row *out, const uint8_t *data, int n_cols) {
    uint8_t *q = out->values;
    for (size_t b = 0; b < (size_t)n_cols / 64; b++, data += 36) {
        for (size_t g = 0; g < 4; g++, q += 16) {
            out->scale_factor[4 * b + g] = (int8_t)(data[g] == 0x7f ? 0 : data[g] & 0x7f);
            split_nibbles(q, data + 4 + 8 * g, 8);
        }
    }
}

static void decode_packed_nvfp4(const struct weight_row *out, const uint8_t *data, int n_cols) {
    spread_nibbles(out->values, data, (size_t)n_cols / 2);
}

const struct stored_type stored_type_packed_nvfp4 = {
    "NVFP4", UINT32_MAX, 2, 1, {VALUES_FP4, SCALING_FP8}, decode_packed_nvfp4};

/* clang-format off */
static const struct stored_type types[] = {
    /* name     id  cols bytes */
    {"F32",     0,  1,   4,   {VALUES_F32,  SCALING_NONE},    decode_32_bits},
    {"F16",     1,  1,   2,   {VALUES_F16,  SCALING_NONE},    decode_16_bits},
    {"BF16",    30, 1,   2,   {VALUES_BF16, SCALING_NONE},    decode_16_bits},
    {"Q8_0",    8,  32,  34,  {VALUES_INT8, SCALING_CENTRED}, decode_q8_0},
    {"Q4_0",    2,  32,  18,  {VALUES_INT4, SCALING_CENTRED}, decode_q4_0},
    {"Q4_1",    3,  32,  20,  {VALUES_INT4, SCALING_OFFSET},  decode_q4_1},
    {"Q5_0",    6,  32,  22,  {VALUES_INT5, SCALING_CENTRED}, decode_q5_0},
    {"Q5_1",    7,  32,  24,  {VALUES_INT5, SCALING_OFFSET},  decode_q5_1},
    {"Q4_K",    12, 256, 144, {VALUES_INT4, SCALING_NESTED},  decode_q4_k},
    {"Q5_K",    13, 256, 176, {VALUES_INT5, SCALING_NESTED},  decode_q5_k},
    {"Q6_K",    14, 256, 210, {VALUES_INT6, SCALING_NESTED},  decode_q6_k},
    {"Q2_K",    10, 256, 84,  {VALUES_INT2, SCALING_NESTED},  decode_q2_k},
    {"Q3_K",    11, 256, 110, {VALUES_FP4,  SCALING_NESTED},  decode_q3_k},
    {"IQ4_NL",  20, 32,  18,  {VALUES_IQ4,  SCALING_CENTRED}, decode_q4_0},
    {"IQ4_XS",  23, 256, 136, {VALUES_IQ4,  SCALING_NESTED},  decode_iq4_xs},
    {"IQ3_S",   21, 256, 110, {VALUES_ODD4, SCALING_NESTED},  decode_iq3_s},
    {"NVFP4",   40, 64,  36,  {VALUES_FP4,  SCALING_FP8},     decode_nvfp4},
    {"F8_E4M3", 43, 1,   1,   {VALUES_FP8,  SCALING_F32},     decode_8_bits},

    {"IQ2_XXS", 16, 256, 66,  .decode = NULL},
    {"IQ2_XS",  17, 256, 74,  .decode = NULL},
    {"IQ3_XXS", 18, 256, 98,  .decode = NULL},
    {"IQ1_S",   19, 256, 50,  .decode = NULL},
    {"IQ2_S",   22, 256, 82,  .decode = NULL},
    {"I8",      24, 1,   1,   .decode = NULL},
    {"I16",     25, 1,   2,   .decode = NULL},
    {"I32",     26, 1,   4,   .decode = NULL},
    {"I64",     27, 1,   8,   .decode = NULL},
    {"F64",     28, 1,   8,   .decode = NULL},
    {"IQ1_M",   29, 256, 56,  .decode = NULL},
    {"TQ1_0",   34, 256, 54,  .decode = NULL},
    {"TQ2_0",   35, 256, 66,  .decode = NULL},
    {"MXFP4",   39, 32,  17,  .decode = NULL},
    {"Q1_0",    41, 128, 18,  .decode = NULL},
    {"Q2_0",    42, 64,  18,  .decode = NULL},
};
/* clang-format on */

const struct stored_type *stored_type_of_gguf(uint32_t id) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].gguf_id == id) return &types[i];
    return NULL;
}

const struct stored_type *stored_type_of_safetensors(const char *dtype) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].block_cols == 1 && strcmp(types[i].name, dtype) == 0) return &types[i];
    return NULL;
}

void stored_type_list(struct buf *out) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].decode) buf_printf(out, "%s%s", i ? ", " : "", types[i].name);
}
