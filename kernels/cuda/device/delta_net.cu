/* Gated DeltaNet, token by token. struct batch_seq says what it does with logs and snapshots. */
#include "kernels/cuda/device/recurrent.cuh"

/* A head's entry in row i of the log: its key, its corrected value, its decay. */
DEVICE float *log_entry(const delta_args &a, const batch_seq &seq, int i, int head) {
    return piece(a, a.log, seq.log_at, i) + head * (2 * a.head_size + 1);
}

/* S = decay S + k (beta (v - decay S^T k))^T and recalled = S^T q, row by row.
 *
 * Shapes   A head's state S is [N, N], stored as at slab_of. recalled: f32 [T, heads * N].
 * Threads  A block has a slab of 32 columns of one head and sequence, in registers from the first
 *          row to the last. Four lanes share a column, and take its rows four at a time in turn.
 *          The inputs of 8 rows wait in shared memory, while those of the next 8 are loaded.
 * Bytes    The state once in and once out.
 * Order    A lane keeps four sums, by row modulo 4; those and then the lanes are added in a tree.
 *          Folding a logged row runs the same `update` as a new one. */
template <int N> struct slab {
    static constexpr int QUADS = N / 16, STAGED = 8, RUN = N > 128 ? 2 : 4;
    static constexpr int WARPS = SLAB_THREADS / WARP, WARP_ROWS = STAGED / WARPS;

    struct staged {
        float4 key[STAGED][N / 4], query[STAGED][N / 4];
        float value[STAGED][SLAB_COLS], decay[STAGED], beta[STAGED];
    };

    const delta_args &a;
    staged &in;
    batch_seq seq;
    int head, first_column;
    decayer decay_of;
    float4 state[QUADS] = {};
    struct {
        warp_vector<N> key[WARP_ROWS], query[WARP_ROWS];
        float value[WARP_ROWS], beta, step;
    } next = {};

    DEVICE float4 *stored(int table_at) {
        return slab_of(a, table_at, head, first_column) + threadIdx.x;
    }

    DEVICE void store(float4 *to) {
        UNROLL
        for (int c = 0; c < QUADS; c++) to[c * SLAB_THREADS] = state[c];
    }

    DEVICE int part() { return threadIdx.x % 4; }
    DEVICE int slab_column() { return threadIdx.x / 4; }
    DEVICE int column() { return first_column + slab_column(); }

    /* (S^T x)[this lane's column] */
    DEVICE float recall(const float4 *x) {
        float4 sum = {};
        UNROLL
        for (int c = 0; c < QUADS; c++) {
            const float4 v = x[4 * c + part()], s = state[c];
            sum = {fmaf(s.x, v.x, sum.x), fmaf(s.y, v.y, sum.y), fmaf(s.z, v.z, sum.z),
                   fmaf(s.w, v.w, sum.w)};
        }
        return quad_sum((sum.x + sum.y) + (sum.z + sum.w));
    }

    DEVICE void update(int i, float delta) {
        const float decay = in.decay[i];
        UNROLL
        for (int c = 0; c < QUADS; c++) {
            const float4 k = in.key[i][4 * c + part()], s = state[c];
            state[c] = {fmaf(k.x, delta, s.x * decay), fmaf(k.y, delta, s.y * decay),
                        fmaf(k.z, delta, s.z * decay), fmaf(k.w, delta, s.w * decay)};
        }
    }

    DEVICE void stage_logged(int first) {
        __syncthreads();
        for (int i = warp_id(); i < min(STAGED, seq.n_fold - first); i += WARPS) {
            const float *entry = log_entry(a, seq, first + i, head);
            UNROLL
            for (int j = 0; j < N; j += WARP)
                reinterpret_cast<float *>(in.key[i])[j + lane_id()] = entry[j + lane_id()];
            in.value[i][lane_id()] = entry[N + first_column + lane_id()];
            if (lane_id() == 0) in.decay[i] = entry[2 * N];
        }
        __syncthreads();
    }

    /* Starts to load the inputs of STAGED rows. Those beyond the last repeat it. */
    DEVICE void fetch(int first) {
        const auto row_at = [&](int i) {
            return delta_row{a, N, seq.first_row + min(first + i, seq.n_rows - 1), head};
        };
        UNROLL
        for (int k = 0; k < WARP_ROWS; k++) {
            delta_row row = row_at(k * WARPS + warp_id());
            next.key[k].load(row.key(), N), next.query[k].load(row.query(), N);
            next.value[k] = row.value()[first_column + lane_id()];
        }
        if (!has_gates()) return;
        delta_row row = row_at(lane_id());
        next.beta = row.raw_beta(), next.step = row.raw_step();
    }

    /* The last warp has the fewest rows. */
    DEVICE bool has_gates() { return warp_id() == WARPS - 1 && lane_id() < STAGED; }

    DEVICE void stage_fetched() {
        float key_scale[WARP_ROWS], query_scale[WARP_ROWS];
        UNROLL
        for (int k = 0; k < WARP_ROWS; k++)
            key_scale[k] = scale_to(next.key[k].sum_of_squares(), 1),
            query_scale[k] = scale_to(next.query[k].sum_of_squares(), rsqrtf(N));
        __syncthreads();
        UNROLL
        for (int k = 0; k < WARP_ROWS; k++) {
            const int i = k * WARPS + warp_id();
            next.key[k].store(reinterpret_cast<float *>(in.key[i]), N, key_scale[k]);
            next.query[k].store(reinterpret_cast<float *>(in.query[i]), N, query_scale[k]);
            in.value[i][lane_id()] = next.value[k];
        }
        if (has_gates())
            in.decay[lane_id()] = decay_of(next.step), in.beta[lane_id()] = sigmoid(next.beta);
        __syncthreads();
    }

    /* Returns the corrected value. All four lanes of a column write the same result. */
    DEVICE float advance(int row) {
        const int i = row % STAGED;
        const float missing = fmaf(-in.decay[i], recall(in.key[i]), in.value[i][slab_column()]);
        const float delta = in.beta[i] * missing;
        update(i, delta);
        row_of(a.recalled, seq.first_row + row)[head * N + column()] = recall(in.query[i]);
        return delta;
    }

    /* Starts the state, and the log's entries for a fold, on their way to the L2 cache. */
    DEVICE void prefetch(const float4 *own) {
        if (!starts_from_zero(seq) && part() % 2 == 0) {
            UNROLL
            for (int c = 0; c < QUADS; c++) prefetch_to_l2(own + c * SLAB_THREADS);
        }
        UNROLL_BY(1)
        for (int i = warp_id(); i < seq.n_fold; i += WARPS)
            for (int j = 8 * lane_id(); j <= 2 * N; j += 8 * WARP)
                prefetch_to_l2(log_entry(a, seq, i, head) + j);
    }

    DEVICE void run() {
        float4 *own = stored(seq.state_at);
        snapshots due = {a.step, seq};
        prefetch(own);
        await_earlier_kernels();

        if (seq.n_rows) fetch(0);
        if (!starts_from_zero(seq)) {
            UNROLL
            for (int c = 0; c < QUADS; c++) state[c] = own[c * SLAB_THREADS];
        }
        UNROLL_BY(1)
        for (int i = 0; i < seq.n_fold; i++) {
            if (i % STAGED == 0) stage_logged(i);
            update(i % STAGED, in.value[i % STAGED][slab_column()]);
        }
        UNROLL_BY(1)
        for (int row = 0;;) {
            while (row == due.row) store(stored(due.take()));
            if (row == n_sure(seq)) store(own);
            if (row == seq.n_rows) break;
            if (row % STAGED == 0) {
                stage_fetched();
                if (row + STAGED < seq.n_rows) fetch(row + STAGED);
            }
            if (row % RUN == 0 && row + RUN <= min(due.row, n_sure(seq))) {
                /* With no branch between them, a row starts while the last one's sums travel. */
                UNROLL
                for (int i = 0; i < RUN; i++) advance(row / RUN * RUN + i);
                row += RUN;
                continue;
            }
            const float delta = advance(row);
            if (row >= n_sure(seq) && part() == 0)
                log_entry(a, seq, row - n_sure(seq), head)[N + column()] = delta;
            row++;
        }
    }
};

template <int N> DEVICE void delta_rule(const delta_args &a) {
    __shared__ typename slab<N>::staged in;
    if (!starts(blockIdx.z < a.step->n_seqs)) return;
    const batch_seq seq = a.step->seqs[blockIdx.z];
    if (!stays(!(a.has_scan && is_chunked(&seq)))) return;
    const int head = blockIdx.y;
    slab<N>{a, in, seq, head, (int)blockIdx.x * SLAB_COLS, {a, head}}.run();
}

KERNEL(SLAB_THREADS, 3) delta_rule_64(const delta_args a) { delta_rule<64>(a); }
KERNEL(SLAB_THREADS, 3) delta_rule_128(const delta_args a) { delta_rule<128>(a); }
KERNEL(SLAB_THREADS, 2) delta_rule_192(const delta_args a) { delta_rule<192>(a); }
KERNEL(SLAB_THREADS, 2) delta_rule_256(const delta_args a) { delta_rule<256>(a); }

/* y = rmsnorm(recalled) * silu(z), for each head. It also logs keys and decays, which had to wait
 * until all the head's slabs had folded the old ones.
 *
 * Shapes   y: a matmul's input [T, heads * N].
 * Threads  A warp for each row and head.
 * Bytes    10 for each output.
 * Order    That of warp_vector. */
KERNEL(ROW_THREADS) delta_output(const delta_args a) {
    const int n = a.head_size, head = blockIdx.y * ROW_WARPS + warp_id();
    if (!starts(blockIdx.x < a.step->n_rows && head < a.n_heads)) return;
    delta_row row = {a, n, (int)blockIdx.x, head};
    const batch_seq &seq = a.step->seqs[a.step->row_seqs[row.row]];
    const int logged = row.row - seq.first_row - n_sure(seq);
    float *entry = logged < 0 ? nullptr : log_entry(a, seq, logged, head);
    const decayer decay_of = {a, head};
    warp_vector<> x, z, gain, key;
    gain.load(a.gain, n);
    await_earlier_kernels();

    x.load(row_of(a.recalled, row.row) + head * n, n);
    z.load(row.output_gates() + head * n, n);
    key.load(row.key(), entry ? n : 0);
    const float step = entry ? row.raw_step() : 0, scale = rsqrtf(x.sum_of_squares() / n + a.eps);
    uint16_t *y = row_of(a.y, row.row) + head * n + lane_id();
    UNROLL
    for (int j = 0; j < x.HELD; j++)
        if (j * WARP < n) y[j * WARP] = pack_input(x.at[j] * scale * gain.at[j] * silu(z.at[j]), 0);
    if (!entry) return;
    key.store(entry, n, scale_to(key.sum_of_squares(), 1));
    if (lane_id() == 0) entry[2 * n] = decay_of(step);
}
