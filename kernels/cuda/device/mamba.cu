/* Mamba-2, as at struct mamba. struct batch_seq says what it does with logs and snapshots. */
#include "kernels/cuda/device/norm.cuh"
#include "kernels/cuda/device/recurrent.cuh"

/* One head's inputs in one row. */
struct mamba_row {
    const mamba_args &a;
    int row, head;

    DEVICE int n_values() const { return a.n_heads * a.head_size; }
    DEVICE const float *value() const { return row_of(a.vbc, row) + head * a.head_size; }
    DEVICE const float *b() const {
        return row_of(a.vbc, row) + n_values() + head / (a.n_heads / a.n_groups) * a.state_size;
    }
    DEVICE const float *c() const { return b() + a.n_groups * a.state_size; }
    DEVICE float step() const {
        const float *steps = row_of(a.gates, row) + 2 * (n_values() + a.n_groups * a.state_size);
        return softplus(steps[head] + a.step_bias[head]);
    }
    DEVICE float decay(float step) const { return expf(a.decay_rate[head] * step); }
};

/* A head's entry in row i of the log: d v, its group's B, its decay. */
DEVICE float *log_entry(const mamba_args &a, const batch_seq &seq, int i, int head) {
    return piece(a, a.log, seq.log_at, i) + head * (a.head_size + a.state_size + 1);
}

/* S = decay S + (d v) B^T and outputs = S C, row by row.
 *
 * Shapes   outputs: f32 [T, heads * P]. A head's state S is [P, N], in slabs of 16 values. In a
 *          slab, float4 number 128 q + 8 value + part has the four items from 32 q + 4 part on.
 * Threads  A block has a slab of one head and sequence, in registers from the first row to the
 *          last. Eight lanes share a value. The inputs of 16 rows at a time wait in shared memory.
 * Bytes    The state once in and once out.
 * Order    A lane keeps four sums, by item modulo 4; those and then the lanes are added in a tree.
 *          Folding a logged row runs the same `update` as a new one. */
struct mamba_slab {
    static constexpr int QUADS = BACKEND_MAX_HEAD / WARP, STAGED = 16, PARTS = 8;

    struct staged {
        float4 b[STAGED][QUADS * PARTS], c[STAGED][QUADS * PARTS];
        float written[STAGED][MAMBA_SLAB], decay[STAGED];
    };

    const mamba_args &a;
    staged &in;
    batch_seq seq;
    int head, first_value, n_quads;
    float4 state[QUADS] = {};

    DEVICE int part() { return threadIdx.x % PARTS; }
    DEVICE int value() { return threadIdx.x / PARTS; }

    DEVICE float4 *stored(int table_at) {
        float *slab = piece(a, a.heads, table_at, head) + first_value * a.state_size;
        return reinterpret_cast<float4 *>(slab) + threadIdx.x;
    }

    DEVICE void store(float4 *to) {
        UNROLL
        for (int q = 0; q < QUADS; q++)
            if (q < n_quads) to[q * MAMBA_THREADS] = state[q];
    }

    DEVICE void update(int i) {
        const float decay = in.decay[i], written = in.written[i][value()];
        UNROLL
        for (int q = 0; q < QUADS; q++) {
            if (q >= n_quads) break;
            const float4 b = in.b[i][q * PARTS + part()], s = state[q];
            state[q] = {fmaf(b.x, written, s.x * decay), fmaf(b.y, written, s.y * decay),
                        fmaf(b.z, written, s.z * decay), fmaf(b.w, written, s.w * decay)};
        }
    }

    DEVICE float recall(int i) {
        float4 sum = {};
        UNROLL
        for (int q = 0; q < QUADS; q++) {
            if (q >= n_quads) break;
            const float4 c = in.c[i][q * PARTS + part()], s = state[q];
            sum = {fmaf(s.x, c.x, sum.x), fmaf(s.y, c.y, sum.y), fmaf(s.z, c.z, sum.z),
                   fmaf(s.w, c.w, sum.w)};
        }
        const float half = quad_sum((sum.x + sum.y) + (sum.z + sum.w));
        return half + __shfl_xor_sync(ALL_LANES, half, 4);
    }

    /* In both of these, the eight lanes of value i bring in row i. */
    DEVICE void stage_logged(int first) {
        static_assert(STAGED == MAMBA_SLAB);
        const int i = value();
        __syncthreads();
        if (first + i < seq.n_fold) {
            const float *entry = log_entry(a, seq, first + i, head), *b = entry + a.head_size;
            UNROLL_BY(4)
            for (int j = part(); j < a.state_size; j += PARTS)
                reinterpret_cast<float *>(in.b[i])[j] = b[j];
            UNROLL
            for (int j = 0; j < MAMBA_SLAB; j += PARTS)
                in.written[i][j + part()] = entry[first_value + j + part()];
            if (part() == 0) in.decay[i] = b[a.state_size];
        }
        __syncthreads();
    }

    DEVICE void stage_new(int first) {
        const int i = value();
        __syncthreads();
        if (first + i < seq.n_rows) {
            const mamba_row row = {a, seq.first_row + first + i, head};
            UNROLL_BY(4)
            for (int j = part(); j < n_quads * PARTS; j += PARTS)
                in.b[i][j] = quad_at(row.b(), j), in.c[i][j] = quad_at(row.c(), j);
            const float step = row.step();
            UNROLL
            for (int j = 0; j < MAMBA_SLAB; j += PARTS)
                in.written[i][j + part()] = step * row.value()[first_value + j + part()];
            if (part() == 0) in.decay[i] = row.decay(step);
        }
        __syncthreads();
    }

    DEVICE void run() {
        float4 *own = stored(seq.state_at);
        snapshots due = {a.step, seq};
        const int n_read = starts_from_zero(seq) ? 0 : n_quads;
        for (int q = 0; q < n_read && part() % 2 == 0; q++) prefetch_to_l2(own + q * MAMBA_THREADS);
        await_earlier_kernels();

        UNROLL
        for (int q = 0; q < QUADS; q++)
            if (q < n_read) state[q] = own[q * MAMBA_THREADS];
        UNROLL_BY(1)
        for (int i = 0; i < seq.n_fold; i++) {
            if (i % STAGED == 0) stage_logged(i);
            update(i % STAGED);
        }
        UNROLL_BY(1)
        for (int row = 0;; row++) {
            while (row == due.row) store(stored(due.take()));
            if (row == n_sure(seq)) store(own);
            if (row == seq.n_rows) break;
            if (row % STAGED == 0) stage_new(row);
            update(row % STAGED);
            const float out = recall(row % STAGED);
            if (part() == 0)
                row_of(a.outputs, seq.first_row + row)[head * a.head_size + first_value + value()] =
                    out;
        }
    }
};

KERNEL(MAMBA_THREADS) mamba_scan(const mamba_args a) {
    __shared__ mamba_slab::staged in;
    if (!starts(blockIdx.z < a.step->n_seqs)) return;
    mamba_slab{a,
               in,
               a.step->seqs[blockIdx.z],
               (int)blockIdx.y,
               (int)blockIdx.x * MAMBA_SLAB,
               a.state_size / WARP}
        .run();
}

/* By a whole warp. */
DEVICE void write_entry(float *entry, const mamba_row &row) {
    const mamba_args &a = row.a;
    const float step = row.step();
    for (int j = lane_id(); j < a.head_size; j += WARP) entry[j] = step * row.value()[j];
    for (int j = lane_id(); j < a.state_size; j += WARP) entry[a.head_size + j] = row.b()[j];
    if (lane_id() == 0) entry[a.head_size + a.state_size] = row.decay(step);
}

/* y = rmsnorm((outputs + skip * v) * silu(z)), in groups. It also writes the log, which had to wait
 * until all the slabs had folded the old one.
 *
 * Shapes   y: a matmul's input [T, heads * P].
 * Threads  A block for each row and group of the norm. A thread takes four columns at a time.
 * Bytes    14 for each output, given that the second read hits the cache.
 * Order    That of rmsnorm. */
KERNEL(NORM_THREADS, 2) mamba_output(const mamba_args a) {
    constexpr int WARPS = NORM_THREADS / WARP;
    const int row = blockIdx.x, n_heads = a.n_heads / gridDim.y, first_head = blockIdx.y * n_heads;
    if (!starts(row < a.step->n_rows)) return;
    const int width = n_heads * a.head_size, first = blockIdx.y * width;
    const batch_seq &seq = a.step->seqs[a.step->row_seqs[row]];
    const int logged = row - seq.first_row - n_sure(seq);
    await_earlier_kernels();

    const auto gated = [&](int i) {
        const float skip = a.skip[first_head + 4 * i / a.head_size];
        const float4 out = quad_at(row_of(a.outputs, row) + first, i);
        const float4 v = quad_at(row_of(a.vbc, row) + first, i);
        const float4 z = quad_at(row_of(a.gates, row) + first, i);
        return float4{fmaf(skip, v.x, out.x) * silu(z.x), fmaf(skip, v.y, out.y) * silu(z.y),
                      fmaf(skip, v.z, out.z) * silu(z.z), fmaf(skip, v.w, out.w) * silu(z.w)};
    };
    const float scale = put_norm<1>(row_of(a.y, row) + first, a.gain + first, width, a.eps, gated);
    if (a.mean_squares.at && threadIdx.x == 0) *row_of(a.mean_squares, row) = 1 / (scale * scale);
    for (int head = first_head + warp_id(); logged >= 0 && head < first_head + n_heads;
         head += WARPS)
        write_entry(log_entry(a, seq, logged, head), {a, row, head});
}
