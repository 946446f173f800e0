/* recurrent.cuh: what the recurrent kernels share, whether they go by tokens or by chunks. */
#ifndef KERNELS_CUDA_DEVICE_RECURRENT_CUH
#define KERNELS_CUDA_DEVICE_RECURRENT_CUH

#include "kernels/cuda/device/common.cuh"

template <class Args> DEVICE float *piece(const Args &a, const pieces &p, int table_at, int i) {
    return reinterpret_cast<float *>(
        a.pool.base + pieces_locate(&p, a.step->blocks + table_at, i, a.pool.block_bytes));
}

/* How many new rows the state itself advances by. */
DEVICE int n_sure(const batch_seq &seq) { return seq.n_rows - seq.n_logged; }
DEVICE bool starts_from_zero(const batch_seq &seq) { return seq.position == seq.n_fold; }

DEVICE float softplus(float x) { return x > 30 ? x : log1pf(expf(x)); }

/* One head's inputs in one row. */
struct delta_row {
    const delta_args &a;
    int n, row, head;

    DEVICE int key_head() {
        return a.keys_cycle ? head % a.n_key_heads : head / (a.n_heads / a.n_key_heads);
    }
    DEVICE const float *query() { return row_of(a.qkv, row) + key_head() * n; }
    DEVICE const float *key() { return query() + a.n_key_heads * n; }
    DEVICE const float *value() { return row_of(a.qkv, row) + (2 * a.n_key_heads + head) * n; }
    DEVICE const float *output_gates() {
        return row_of(a.gates, row) + (2 * a.n_key_heads + a.n_heads) * n;
    }
    DEVICE float raw_beta() { return output_gates()[a.n_heads * n + head]; }
    DEVICE float raw_step() { return output_gates()[a.n_heads * (n + 1) + head]; }
};

/* One head's constants for the decay. */
struct decayer {
    float rate, bias;

    DEVICE decayer(const delta_args &a, int head)
        : rate(a.decay_rate[head]), bias(a.decay_bias[head]) {}

    DEVICE float operator()(float raw_step) const { return expf(rate * softplus(raw_step + bias)); }
};

/* What brings a key or a query to the length `length`. */
DEVICE float scale_to(float sum_of_squares, float length) {
    return length * rsqrtf(sum_of_squares + 1e-6f);
}

/* A head's state lies in slabs of 32 columns. In a slab, float4 number 128 c + 4 column + part has
 * the four rows from 16 c + 4 part on. */
DEVICE float4 *slab_of(const delta_args &a, int table_at, int head, int first_column) {
    return reinterpret_cast<float4 *>(piece(a, a.heads, table_at, head) +
                                      first_column * a.head_size);
}

/* A sequence's snapshots that are still to be stored. */
struct snapshots {
    const batch_store *next, *end;
    int row; /* the next is due after so many new rows; with none left, more than there can be */

    DEVICE snapshots(const step_view *step, const batch_seq &seq)
        : next(step->stores + seq.first_store), end(next + seq.n_stores), row(next_row()) {}

    DEVICE int next_row() const { return next < end ? next->n_rows : INT32_MAX; }

    /* Returns the table to store it in. */
    DEVICE int take() {
        const int table_at = next++->state_at;
        row = next_row();
        return table_at;
    }
};

#endif
