/* unpack.cuh: turning a record of packed.h into F16 fragments, in registers.
 *
 * An integer below 1024, ORed into the bits of the F16 number 1024, is that number plus itself. The
 * same goes for 64 and an integer that lies four bits higher, which spares a shift. So a pair of
 * weights costs one logic operation, one subtraction and one FMA. */
#ifndef KERNELS_CUDA_DEVICE_UNPACK_CUH
#define KERNELS_CUDA_DEVICE_UNPACK_CUH

#include "kernels/cuda/device/common.cuh"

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

/* One lane's share of a strip, a step at a time. */
template <int BITS> struct unpacker {
    static constexpr int N_PLANES = BITS == 16 ? 0 : BITS == 8 ? 2 : 1;
    static constexpr int N_GROUPS = BITS == 6 ? 4 : 2;

    const uint8_t *record;
    uint32_t words[2][4], tops[2];
    __half2 scale[N_GROUPS], offset[N_GROUPS]; /* scales and offsets: rows g and g + 8 */
    __half2 zero[2]; /* what the centre turns into, with 1024 and with 64 */
    uint2 second;    /* kept from step to step */

    DEVICE __half2 factor(uint2 table, int item) {
        return __hsub2(widen_bytes(item < 2 ? table.x : table.y, item % 2),
                       as_half2(PAIR_1024 + 128 * PAIR_OF_ONES));
    }

    DEVICE void load_second(const uint8_t *table) {
        second = reinterpret_cast<const uint2 *>(table)[lane_id() / 4];
    }

    DEVICE void load_scales(layout_scaling scaling) {
        const uint2 table =
            reinterpret_cast<const uint2 *>(record + VALUE_BYTES(BITS))[lane_id() / 4];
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
    DEVICE void load(const uint8_t *at, layout_scaling scaling) {
        record = at;
        if constexpr (BITS < 16) {
            UNROLL
            for (int p = 0; p < N_PLANES; p++) {
                const uint4 all = plane(p);
                words[p][0] = all.x, words[p][1] = all.y, words[p][2] = all.z, words[p][3] = all.w;
            }
            if (BITS == 5)
                tops[0] = reinterpret_cast<const uint32_t *>(at + PLANE_BYTES)[lane_id()];
            if (BITS == 6) {
                const uint2 both = reinterpret_cast<const uint2 *>(at + PLANE_BYTES)[lane_id()];
                tops[0] = both.x, tops[1] = both.y;
            }
            load_scales(scaling);
        }
    }

    DEVICE uint4 plane(int p) {
        return reinterpret_cast<const uint4 *>(record + p * PLANE_BYTES)[lane_id()];
    }

    /* The integers of pair i, less the centre. */
    DEVICE __half2 integers(int i) {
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
            const __half2 s = scale[j * N_GROUPS / 4], o = offset[j * N_GROUPS / 4];
            UNROLL
            for (int r = 0; r < 4; r++)
                a[r] =
                    as_bits(__hfma2(integers(4 * j + r), r % 2 ? __high2half2(s) : __low2half2(s),
                                    r % 2 ? __high2half2(o) : __low2half2(o)));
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
DEVICE int second_offset(layout_scaling scaling, int step) {
    return (scaling == SCALING_NESTED ? step / NEST_STEPS : step) * TABLE_BYTES;
}

template <int BITS> struct width { static constexpr int bits = BITS; };

/* Calls body(width<bits>()), so that it is compiled for each width. */
template <class Body> DEVICE void for_width(int bits, Body body) {
    if (bits == 4)
        body(width<4>());
    else if (bits == 8)
        body(width<8>());
    else if (bits == 6)
        body(width<6>());
    else if (bits == 5)
        body(width<5>());
    else
        body(width<16>());
}

#endif
