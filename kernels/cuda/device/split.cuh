/* split.cuh: operands of mma as a high and a low BF16, which have 16 bits between them and the
 * range of a float. A product is three mma: low times low is left out. */
#ifndef KERNELS_CUDA_DEVICE_SPLIT_CUH
#define KERNELS_CUDA_DEVICE_SPLIT_CUH

#include "kernels/cuda/device/common.cuh"

DEVICE uint32_t pack_bf16(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

DEVICE void split(uint32_t &high, uint32_t &low, float first, float second) {
    high = pack_bf16(first, second);
    low =
        pack_bf16(first - __uint_as_float(high << 16), second - __uint_as_float(high & 0xffff0000));
}

/* As mma, in BF16. */
DEVICE void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* [16, 8]: two words of the high part, and two of the low. */
struct right_operand {
    uint32_t at[4];
};

/* [16, 16] */
struct left_operand {
    uint32_t high[4], low[4];

    DEVICE void multiply_into(float (&c)[4], const right_operand &b) const {
        mma_bf16(c, low, b.at[0], b.at[1]);
        mma_bf16(c, high, b.at[2], b.at[3]);
        mma_bf16(c, high, b.at[0], b.at[1]);
    }
};

/* From two neighbouring results of mma, which the right lanes hold already. */
DEVICE left_operand left_from(const float (*c)[4]) {
    left_operand a;
    UNROLL
    for (int i = 0; i < 4; i++)
        split(a.high[i], a.low[i], c[i / 2][i % 2 * 2], c[i / 2][i % 2 * 2 + 1]);
    return a;
}

/* [CHUNK_ROWS, COLS], in octets of columns. An 8x8 matrix is 128 bytes in a row, so it covers each
 * bank once. The operands are numbered by tile, and come from shared memory. */
template <int COLS> struct split_matrix {
    uint4 at[2][COLS / 8][CHUNK_ROWS];

    DEVICE left_operand left(int m, int k) const {
        const int octet = 2 * k + lane_id() / 16, row = 16 * m + lane_id() % 16;
        left_operand a;
        load_matrices(a.high, shared_address(&at[0][octet][row]));
        load_matrices(a.low, shared_address(&at[1][octet][row]));
        return a;
    }

    DEVICE right_operand right(int k, int n) const {
        right_operand b;
        load_transposed(b.at, shared_address(&at[lane_id() / 16][n][16 * k + lane_id() % 16]));
        return b;
    }

    DEVICE right_operand right_transposed(int k, int n) const {
        const int lane = lane_id();
        right_operand b;
        load_matrices(b.at, shared_address(&at[lane / 16][2 * k + lane / 8 % 2][8 * n + lane % 8]));
        return b;
    }

    /* Columns 2 * word and the next, within the octet. */
    DEVICE void put_pair(int row, int octet, int word, float first, float second) {
        split(reinterpret_cast<uint32_t *>(&at[0][octet][row])[word],
              reinterpret_cast<uint32_t *>(&at[1][octet][row])[word], first, second);
    }

    DEVICE void put_row(int row, const float (&x)[COLS]) {
        UNROLL
        for (int octet = 0; octet < COLS / 8; octet++) {
            const float *y = x + 8 * octet;
            uint4 high, low;
            split(high.x, low.x, y[0], y[1]), split(high.y, low.y, y[2], y[3]);
            split(high.z, low.z, y[4], y[5]), split(high.w, low.w, y[6], y[7]);
            at[0][octet][row] = high, at[1][octet][row] = low;
        }
    }
};

#endif
