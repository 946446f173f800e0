/* The recurrent ops. struct batch_seq says what they do with logs and snapshots. */
#include "kernels/cuda/device/common.cuh"

template <class Args> DEVICE float *piece(const Args &a, const pieces &p, int table_at, int i) {
    return reinterpret_cast<float *>(
        a.pool.base + pieces_locate(&p, a.step->blocks + table_at, i, a.pool.block_bytes));
}

/* How many new rows the state itself advances by. */
DEVICE int n_sure(const batch_seq &seq) { return seq.n_rows - seq.n_logged; }
DEVICE bool starts_from_zero(const batch_seq &seq) { return seq.position == seq.n_fold; }

/* The causal convolution, and SiLU.
 *
 * Shapes   x, y: f32 [T, channels]. The window: [n_taps - 1, channels], oldest first.
 * Threads  threadIdx.x is a channel, and threadIdx.y takes every blockDim.y-th row of the sequence
 *          blockIdx.y. All read the old window and log before any writes the new.
 * Bytes    8 for each row and channel; the window once in and once out.
 * Order    One FMA for each tap, oldest first. */
KERNEL(CONV_THREADS) conv(const conv_args a) {
    constexpr int KEPT = CONV_MAX_TAPS - 1;
    if (blockIdx.y >= a.step->n_seqs) return;
    const batch_seq seq = a.step->seqs[blockIdx.y];
    const int n = a.n_channels, channel = blockIdx.x * blockDim.x + threadIdx.x;

    float before[KEPT] = {}, taps[CONV_MAX_TAPS] = {}; /* by age: before[0] is of new row -1 */
    if (channel < n) {
        const float *window = piece(a, a.window, seq.state_at, 0) + channel;
        UNROLL
        for (int age = 0; age < a.n_taps && age < CONV_MAX_TAPS; age++)
            taps[age] = a.taps[(a.n_taps - 1 - age) * n + channel];
        UNROLL
        for (int age = 0; age < a.n_taps - 1 && age < KEPT; age++) {
            if (age < seq.n_fold)
                before[age] = piece(a, a.log, seq.log_at, seq.n_fold - 1 - age)[channel];
            else if (!starts_from_zero(seq))
                before[age] = window[(a.n_taps - 2 - age + seq.n_fold) * n];
        }
    }
    __syncthreads();
    if (channel >= n) return;

    const auto input = [&](int i) {
        if (i >= 0) return __ldg(row_of(a.x, seq.first_row + i) + channel);
        return i == -1 ? before[0] : i == -2 ? before[1] : before[2];
    };
    UNROLL_BY(2)
    for (int i = threadIdx.y; i < seq.n_rows; i += blockDim.y) {
        float sum = 0;
        UNROLL
        for (int age = KEPT; age >= 0; age--)
            if (age < a.n_taps) sum = fmaf(taps[age], input(i - age), sum);
        row_of(a.y, seq.first_row + i)[channel] = silu(sum);
    }
    for (int i = threadIdx.y; i < seq.n_logged; i += blockDim.y)
        piece(a, a.log, seq.log_at, i)[channel] = input(n_sure(seq) + i);
    for (int s = threadIdx.y; s <= seq.n_stores; s += blockDim.y) {
        const batch_store store = s < seq.n_stores ? a.step->stores[seq.first_store + s]
                                                   : batch_store{n_sure(seq), seq.state_at};
        float *window = piece(a, a.window, store.state_at, 0) + channel;
        for (int j = 0; j < a.n_taps - 1; j++)
            window[j * n] = input(store.n_rows - a.n_taps + 1 + j);
    }
}

/* ---- Gated DeltaNet ---- */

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
    DEVICE float beta() { return sigmoid(output_gates()[a.n_heads * n + head]); }

    DEVICE float decay() {
        const float step = output_gates()[a.n_heads * (n + 1) + head] + a.decay_bias[head];
        return expf(a.decay_rate[head] * (step > 30 ? step : log1pf(expf(step))));
    }

    /* By a whole warp: y = x at the length `length`. */
    DEVICE void scale_to(float *y, const float *x, float length) {
        const float scale = length * rsqrtf(warp_sum_of_squares(x, n) + 1e-6f);
        for (int i = 0; i < n; i += WARP) y[i + lane_id()] = x[i + lane_id()] * scale;
    }
};

/* A head's entry in row i of the log: its key, its corrected value, its decay. */
DEVICE float *log_entry(const delta_args &a, const batch_seq &seq, int i, int head) {
    return piece(a, a.log, seq.log_at, i) + head * (2 * a.head_size + 1);
}

/* S = decay S + k (beta (v - decay S^T k))^T and recalled = S^T q, row by row.
 *
 * Shapes   A head's state S is [N, N], stored as its threads hold it. recalled: f32 [T, heads * N].
 * Threads  A block has a slab of 32 columns of one head and sequence, in registers from the first
 *          row to the last. Four lanes share a column, and take its rows four at a time in turn.
 *          The inputs of 16 rows at a time wait in shared memory.
 * Bytes    The state once in and once out.
 * Order    A lane keeps four sums, by row modulo 4; those and then the lanes are added in a tree.
 *          Folding a logged row runs the same `update` as a new one. */
template <int N> struct slab {
    static constexpr int QUADS = N / 16, STAGED = 16;

    struct staged {
        float4 key[STAGED][N / 4], query[STAGED][N / 4];
        float value[STAGED][SLAB_COLS], decay[STAGED], beta[STAGED];
    };

    const delta_args &a;
    staged &in;
    batch_seq seq;
    int head, first_column;
    float4 state[QUADS] = {};

    DEVICE float4 *stored(int table_at) {
        float *slab = piece(a, a.heads, table_at, head) + first_column * N;
        return reinterpret_cast<float4 *>(slab) + threadIdx.x;
    }

    DEVICE void store(int table_at) {
        float4 *to = stored(table_at);
        UNROLL
        for (int c = 0; c < QUADS; c++) to[c * SLAB_THREADS] = state[c];
    }

    /* (S^T x)[this lane's column] */
    DEVICE float recall(const float4 *x) {
        float4 sum = {};
        UNROLL
        for (int c = 0; c < QUADS; c++) {
            const float4 v = x[4 * c + threadIdx.x % 4], s = state[c];
            sum = {fmaf(s.x, v.x, sum.x), fmaf(s.y, v.y, sum.y), fmaf(s.z, v.z, sum.z),
                   fmaf(s.w, v.w, sum.w)};
        }
        return quad_sum((sum.x + sum.y) + (sum.z + sum.w));
    }

    DEVICE void update(int i, float delta) {
        const float decay = in.decay[i];
        UNROLL
        for (int c = 0; c < QUADS; c++) {
            const float4 k = in.key[i][4 * c + threadIdx.x % 4], s = state[c];
            state[c] = {fmaf(k.x, delta, s.x * decay), fmaf(k.y, delta, s.y * decay),
                        fmaf(k.z, delta, s.z * decay), fmaf(k.w, delta, s.w * decay)};
        }
    }

    DEVICE void stage_logged(int first) {
        __syncthreads();
        for (int i = warp_id(); i < min(STAGED, seq.n_fold - first); i += SLAB_THREADS / WARP) {
            const float *entry = log_entry(a, seq, first + i, head);
            for (int j = lane_id(); j < N; j += WARP)
                reinterpret_cast<float *>(in.key[i])[j] = entry[j];
            in.value[i][lane_id()] = entry[N + first_column + lane_id()];
            if (lane_id() == 0) in.decay[i] = entry[2 * N];
        }
        __syncthreads();
    }

    DEVICE void stage_new(int first) {
        const int n_rows = min(STAGED, seq.n_rows - first), mine = SLAB_THREADS - 1 - threadIdx.x;
        __syncthreads();
        if (mine < n_rows) { /* the last warp, which has the fewest rows */
            delta_row row = {a, N, seq.first_row + first + mine, head};
            in.decay[mine] = row.decay(), in.beta[mine] = row.beta();
        }
        for (int i = warp_id(); i < n_rows; i += SLAB_THREADS / WARP) {
            delta_row row = {a, N, seq.first_row + first + i, head};
            in.value[i][lane_id()] = row.value()[first_column + lane_id()];
            row.scale_to(reinterpret_cast<float *>(in.key[i]), row.key(), 1);
            row.scale_to(reinterpret_cast<float *>(in.query[i]), row.query(), rsqrtf(N));
        }
        __syncthreads();
    }

    DEVICE void advance(int row) {
        const int i = row % STAGED, column = first_column + threadIdx.x / 4;
        const float missing = fmaf(-in.decay[i], recall(in.key[i]), in.value[i][threadIdx.x / 4]);
        const float delta = in.beta[i] * missing;
        update(i, delta);
        const float y = recall(in.query[i]);
        if (threadIdx.x % 4) return;
        row_of(a.recalled, seq.first_row + row)[head * N + column] = y;
        if (row >= n_sure(seq)) log_entry(a, seq, row - n_sure(seq), head)[N + column] = delta;
    }

    DEVICE void run() {
        if (!starts_from_zero(seq)) {
            const float4 *from = stored(seq.state_at);
            UNROLL
            for (int c = 0; c < QUADS; c++) state[c] = from[c * SLAB_THREADS];
        }
        UNROLL_BY(1)
        for (int i = 0; i < seq.n_fold; i++) {
            if (i % STAGED == 0) stage_logged(i);
            update(i % STAGED, in.value[i % STAGED][threadIdx.x / 4]);
        }
        const batch_store *next = a.step->stores + seq.first_store, *end = next + seq.n_stores;
        UNROLL_BY(1)
        for (int row = 0, due = next < end ? next->n_rows : -1;; row++) {
            for (; row == due; due = ++next < end ? next->n_rows : -1) store(next->state_at);
            if (row == n_sure(seq)) store(seq.state_at);
            if (row == seq.n_rows) break;
            if (row % STAGED == 0) stage_new(row);
            advance(row);
        }
    }
};

template <int N> DEVICE void delta_rule(const delta_args &a) {
    __shared__ typename slab<N>::staged in;
    if (blockIdx.z >= a.step->n_seqs) return;
    slab<N>{a, in, a.step->seqs[blockIdx.z], (int)blockIdx.y, (int)blockIdx.x * SLAB_COLS}.run();
}

KERNEL(SLAB_THREADS) delta_rule_64(const delta_args a) { delta_rule<64>(a); }
KERNEL(SLAB_THREADS) delta_rule_128(const delta_args a) { delta_rule<128>(a); }
KERNEL(SLAB_THREADS) delta_rule_192(const delta_args a) { delta_rule<192>(a); }
KERNEL(SLAB_THREADS) delta_rule_256(const delta_args a) { delta_rule<256>(a); }

/* y = rmsnorm(recalled) * silu(z), for each head. It also logs keys and decays, which had to wait
 * until all the head's slabs had folded the old ones.
 *
 * Shapes   y: a matmul's input [T, heads * N].
 * Threads  A warp for each row and head.
 * Bytes    10 for each output.
 * Order    That of warp_sum_of_squares. */
KERNEL(ROW_THREADS) delta_output(const delta_args a) {
    const int n = a.head_size, head = blockIdx.y * ROW_WARPS + warp_id();
    if (blockIdx.x >= a.step->n_rows || head >= a.n_heads) return;
    delta_row row = {a, n, (int)blockIdx.x, head};
    const float *x = row_of(a.recalled, row.row) + head * n, *z = row.output_gates() + head * n;
    const float scale = rsqrtf(warp_sum_of_squares(x, n) / n + a.eps);
    const auto output = [&](int i) { return x[i] * scale * a.gain[i] * silu(z[i]); };
    for (int i = 2 * lane_id(); i < n; i += 2 * WARP)
        *reinterpret_cast<uint32_t *>(row_of(a.y, row.row) + head * n + i) =
            pack_input(output(i), output(i + 1));

    const batch_seq &seq = a.step->seqs[a.step->row_seqs[row.row]];
    const int logged = row.row - seq.first_row - n_sure(seq);
    if (logged < 0) return;
    float *entry = log_entry(a, seq, logged, head);
    row.scale_to(entry, row.key(), 1);
    if (lane_id() == 0) entry[2 * n] = row.decay();
}
