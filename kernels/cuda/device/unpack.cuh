/* unpack.cuh: turning a record of packed.h into F16 fragments, in registers.
 *
 * An integer below 1024, ORed into the bits of the F16 number 1024, is that number plus itself. The
 * same goes for 64 and an integer that lies four bits higher, which spares a shift. So a pair of
 * weights costs one logic operation, one subtraction and one FMA. Codes first go through their
 * table, which byte permutations look four of them up in at once. */
#ifndef KERNELS_CUDA_DEVICE_UNPACK_CUH
#define KERNELS_CUDA_DEVICE_UNPACK_CUH

#include "kernels/cuda/device/common.cuh"
#include "kernels/fp8.h"

constexpr uint32_t PAIR_1024 = 0x64006400, PAIR_64 = 0x54005400, PAIR_OF_ONES = 0x00010001;

/* base | (bits & mask). With two constants, the compiler would make it two instructions. */
DEVICE uint32_t or_masked(uint32_t base, uint32_t bits, uint32_t mask) {
    uint32_t y;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(y) : "r"(bits), "r"(mask), "r"(base));
    return y;
}

/* 1024 plus bytes 2 * `half` and the next. */
DEVICE __half2 widen_bytes(uint32_t word, int half) {
    return as_half2(__byte_perm(word, PAIR_1024, half ? 0x5352 : 0x5150));
}

/* The integers of n_bits at bit `at` of each half, which must end within its low 10. */
DEVICE __half2 field(uint32_t word, int at, int n_bits) {
    const uint32_t base = PAIR_1024 - (PAIR_OF_ONES * at << 10);
    return __hsub2(as_half2(or_masked(base, word, ((1 << n_bits) - 1) * PAIR_OF_ONES << at)),
                   as_half2(base));
}

/* A permutation in which a selector's top bit asks for the byte's sign, eight times. */
DEVICE uint32_t permute_signed(uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t y;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(y) : "r"(low), "r"(high), "r"(selectors));
    return y;
}

/* The E4M3 numbers in bytes 2 * `half` and the next, over FP8_UNIT. */
DEVICE __half2 widen_fp8(uint32_t word, int half) {
    return as_half2(permute_signed(word, 0, half ? 0xb3a2 : 0x9180) << 7 &
                    FP8_IN_F16 * PAIR_OF_ONES);
}

/* The bytes of `table` that four of a word's nibbles name: the low ones, or the high ones. */
DEVICE uint32_t look_up(const uint32_t (&table)[4], uint32_t word, int half) {
    const uint32_t within = (word & 0x77777777) >> 16 * half;
    const uint32_t which = or_masked(0x32103210, word >> 1, 0x44444444) >> 16 * half;
    return permute_signed(permute_signed(table[0], table[1], within),
                          permute_signed(table[2], table[3], within), which);
}

/* One lane's share of a strip, a step at a time. */
template <int FORM> struct unpacker {
    static constexpr int BITS = FORM_BITS(FORM), N_PLANES = BITS == 16 ? 0 : BITS / 4;
    static constexpr int N_GROUPS = FORM == FORM_FP8                               ? 1
                                    : FORM == 2 || FORM == 6 || FORM == FORM_CODES ? 4
                                                                                   : 2;

    const uint8_t *record;
    uint32_t words[2][4], tops[2];
    __half2 scale[N_GROUPS], offset[N_GROUPS]; /* scales and offsets: rows g and g + 8 */
    __half2 zero[2]; /* what the centre turns into, with 1024 and with 64 */
    uint2 second;    /* kept from step to step */
    uint32_t codes[4];

    DEVICE __half2 factor(uint2 table, int item) {
        return __hsub2(widen_bytes(item < 2 ? table.x : table.y, item % 2),
                       as_half2(PAIR_1024 + 128 * PAIR_OF_ONES));
    }

    DEVICE void load_second(const uint8_t *table) {
        second = reinterpret_cast<const uint2 *>(table)[lane_id() / 4];
    }

    /* The second table's F32 scales, times FP8_UNIT and x. */
    DEVICE __half2 times_f32_scales(float2 x) {
        return __floats2half2_rn(__uint_as_float(second.x) * FP8_UNIT * x.x,
                                 __uint_as_float(second.y) * FP8_UNIT * x.y);
    }

    DEVICE void load_code_scales(uint2 table, layout_scaling scaling) {
        UNROLL
        for (int i = 0; i < N_GROUPS; i++) {
            const uint32_t word = i < 2 ? table.x : table.y;
            if (scaling == SCALING_FP8)
                scale[i] = times_f32_scales(__half22float2(widen_fp8(word, i % 2)));
            else if (scaling == SCALING_NESTED)
                scale[i] = __hmul2_rn(as_half2(second.x), factor(table, i));
            else
                scale[i] = as_half2(word);
        }
    }

    /* Left until the group's turn, since all four at once would not fit in the registers. */
    DEVICE void load_two_bit_group(int i) {
        const uint32_t pair =
            reinterpret_cast<const uint16_t *>(record + VALUE_BYTES(FORM))[lane_id() / 4 * 4 + i];
        const uint32_t both = as_bits(widen_bytes(pair, 0));
        scale[i] = __hmul2_rn(as_half2(second.x), field(both, 0, 4));
        offset[i] = __hmul2_rn(as_half2(second.y), field(both, 4, 4));
    }

    DEVICE void load_scales(uint2 table, layout_scaling scaling) {
        const bool centred = BITS >= 6 || scaling == SCALING_CENTRED;
        const uint32_t centre = centred ? PAIR_OF_ONES << (BITS - 1) : 0;
        zero[0] = as_half2(PAIR_1024 | centre), zero[1] = as_half2(PAIR_64 | centre << 4);
        UNROLL
        for (int i = 0; i < N_GROUPS; i++) {
            if (BITS == 6 || (BITS < 6 && scaling == SCALING_NESTED)) {
                scale[i] = __hmul2_rn(as_half2(second.x), factor(table, i));
                offset[i] =
                    BITS == 6 ? as_half2(0) : __hmul2_rn(as_half2(second.y), factor(table, 2 + i));
            } else {
                scale[i] = as_half2(i ? table.y : table.x);
                offset[i] = as_half2(centred ? 0 : i ? second.y : second.x);
            }
        }
    }

    /* Comes after load_second, where the layout has a second table. */
    DEVICE void load(const uint8_t *at, const strips &w) {
        record = at;
        UNROLL
        for (int p = 0; p < N_PLANES; p++) {
            const uint4 all = plane(p);
            words[p][0] = all.x, words[p][1] = all.y, words[p][2] = all.z, words[p][3] = all.w;
        }
        const uint8_t *odd = at + N_PLANES * PLANE_BYTES;
        if (BITS % 4 == 1) tops[0] = reinterpret_cast<const uint32_t *>(odd)[lane_id()];
        if (BITS % 4 == 2) {
            const uint2 both = reinterpret_cast<const uint2 *>(odd)[lane_id()];
            tops[0] = both.x, tops[1] = both.y;
        }
        if constexpr (FORM == FORM_FP8) {
            scale[0] = times_f32_scales({1, 1});
        } else if constexpr (HAS_TABLE(FORM) && FORM != 2) {
            const uint2 table =
                reinterpret_cast<const uint2 *>(at + VALUE_BYTES(FORM))[lane_id() / 4];
            if constexpr (FORM == FORM_CODES) {
                UNROLL
                for (int i = 0; i < 4; i++) codes[i] = w.codes[i];
                load_code_scales(table, w.scaling);
            } else {
                load_scales(table, w.scaling);
            }
        }
    }

    DEVICE uint4 plane(int p) {
        return reinterpret_cast<const uint4 *>(record + p * PLANE_BYTES)[lane_id()];
    }

    /* What the scale multiplies in pair i. */
    DEVICE __half2 unscaled(int i) {
        if (FORM == 2) return field(tops[i / 8] >> 8 * (i % 8 / 4), 2 * (i % 4), 2);
        if (FORM == FORM_CODES)
            return __hsub2(widen_bytes(look_up(codes, words[0][i / 4], i % 4 / 2), i % 2),
                           as_half2(PAIR_1024 + 128 * PAIR_OF_ONES));
        if (FORM == FORM_FP8) return widen_fp8(words[i / 8][i % 8 / 2], i % 2);
        if (BITS == 8) return __hsub2(widen_bytes(words[i / 8][i % 8 / 2], i % 2), zero[0]);
        const int at = 4 * (i % 2);
        uint32_t pair = or_masked(at ? PAIR_64 : PAIR_1024, words[0][i / 4] >> 8 * (i % 4 / 2),
                                  15 * PAIR_OF_ONES << at);
        if (BITS > 4) {
            const int from = BITS == 5 ? i : 2 * (i % 8), to = at + 4;
            const uint32_t top = tops[BITS == 5 ? 0 : i / 8];
            pair = or_masked(pair, from > to ? top >> (from - to) : top << (to - from),
                             (BITS == 5 ? 1 : 3) * PAIR_OF_ONES << to);
        }
        return __hsub2(as_half2(pair), zero[i % 2]);
    }

    /* Columns 16j to 16j + 15 of the step. */
    DEVICE void fragment(uint32_t (&a)[4], int j) {
        if constexpr (BITS == 16) {
            const uint4 all = plane(j);
            a[0] = all.x, a[1] = all.y, a[2] = all.z, a[3] = all.w;
        } else {
            const int group = j * N_GROUPS / 4;
            if constexpr (FORM == 2) load_two_bit_group(group);
            UNROLL
            for (int r = 0; r < 4; r++) {
                const auto of_row = [&](__half2 x) {
                    return r % 2 ? __high2half2(x) : __low2half2(x);
                };
                const __half2 x = unscaled(4 * j + r), s = of_row(scale[group]);
                if constexpr (FORM == FORM_CODES || FORM == FORM_FP8)
                    a[r] = as_bits(__hmul2_rn(x, s));
                else
                    a[r] = as_bits(__hfma2(x, s, of_row(offset[group])));
            }
        }
    }
};

DEVICE const uint8_t *records_of(const strips &w, int strip) {
    return w.records + strips_record_bytes(&w, strip);
}

DEVICE const uint8_t *seconds_of(const strips &w, int strip) {
    return w.seconds + strips_second_bytes(&w, strip);
}

/* Where the second table that a step uses lies among its strip's. */
DEVICE int second_offset(int form, layout_scaling scaling, int step) {
    if (form == FORM_FP8) return step / FP8_STEPS * TABLE_BYTES;
    if (form == FORM_CODES && scaling == SCALING_FP8) return 0;
    return (scaling == SCALING_NESTED ? step / NEST_STEPS : step) * TABLE_BYTES;
}

/* Whether a step has a second table that a walk from first_step has not yet come by. */
DEVICE bool needs_second(int form, layout_scaling scaling, int step, int first_step) {
    if (!MAY_HAVE_SECOND(form)) return false;
    if (form == FORM_FP8) return step % FP8_STEPS == 0 || step == first_step;
    if (form == FORM_CODES && scaling == SCALING_FP8) return step == first_step;
    return scaling == SCALING_OFFSET ||
           (scaling == SCALING_NESTED && (step % NEST_STEPS == 0 || step == first_step));
}

template <int FORM> struct known { static constexpr int form = FORM; };

/* Calls body(known<form>()), so that it is compiled for each form. */
template <class Body> DEVICE void for_form(int form, Body body) {
    if (form == 4)
        body(known<4>());
    else if (form == 8)
        body(known<8>());
    else if (form == 6)
        body(known<6>());
    else if (form == 5)
        body(known<5>());
    else if (form == 16)
        body(known<16>());
    else if (form == FORM_CODES)
        body(known<FORM_CODES>());
    else if (form == FORM_FP8)
        body(known<FORM_FP8>());
    else
        body(known<2>());
}

#endif
