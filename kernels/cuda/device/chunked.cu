/* Gated DeltaNet on tensor cores, for the sequences that is_chunked picks under fast_prefill.
 *
 * Take a chunk of rows with keys K, queries Q and values V, and the state S before it. Let D[i][j]
 * be the product of the decays of rows j + 1 .. i, or 0 if j > i, and f[i] that of rows 0 .. i.
 * With * for a product item by item, and B = diag(beta), the delta rule comes to
 *
 *   corrected = T (V - diag(f) K S)      T = D * ((I + B below_diagonal(K K^T))^-1 B)
 *   recalled = diag(f) Q S + P corrected       P = D * (Q K^T)
 *   S = f[last] S + K^T diag(D[last]) corrected
 *
 * T and P do not depend on S, so delta_chunk makes them for all chunks at once, and only delta_scan
 * goes from chunk to chunk. Decays are only ever multiplied, so they may be as small as 0. */
#include "kernels/cuda/device/recurrent.cuh"
#include "kernels/cuda/device/split.cuh"

constexpr int ROW_OCTETS = CHUNK_ROWS / 8;
static_assert(CHUNK_ROWS == WARP, "a lane for each row");

/* ---- What delta_chunk leaves for delta_scan ---- */

/* For a chunk and a key head. Of each 16 items of a key, the first octet has 0, 1, 4, 5, 8 ... and
 * the second the others. So the four that mma gives a lane are a float4 of the stored state. */
template <int N> struct chunk_keys { split_matrix<N> keys, queries; };

/* For a chunk and a head: T^T, P^T, f and D[last]. Rows beyond the chunk's last change nothing. */
struct chunk_head {
    split_matrix<CHUNK_ROWS> solver, reader;
    float from_start[CHUNK_ROWS], to_end[CHUNK_ROWS];
};

static_assert(sizeof(chunk_keys<64>) == CHUNK_KEY_BYTES(64));
static_assert(sizeof(chunk_head) == CHUNK_HEAD_BYTES);

template <int N> DEVICE chunk_keys<N> &keys_of(const delta_args &a, int chunk, int key_head) {
    return static_cast<chunk_keys<N> *>(a.chunk_keys)[chunk * a.n_key_heads + key_head];
}

DEVICE chunk_head &head_of(const delta_args &a, int chunk, int head) {
    return static_cast<chunk_head *>(a.chunk_heads)[chunk * a.n_heads + head];
}

/* Calls copy(to, from) for this thread's share of an object, 16 bytes at a time. */
template <class T, class Copy> DEVICE void copy_by_block(T &to, const T &from, Copy copy) {
    constexpr int N_PIECES = sizeof(T) / 16;
    UNROLL
    for (int first = 0; first < N_PIECES; first += CHUNK_THREADS) {
        const int i = first + threadIdx.x;
        if (first + CHUNK_THREADS <= N_PIECES || i < N_PIECES)
            copy(reinterpret_cast<uint4 *>(&to) + i, reinterpret_cast<const uint4 *>(&from) + i);
    }
}

/* All that a chunk needs apart from the state and the values.
 *
 * Shapes   qkv and gates as at struct delta_net, for heads of N.
 * Threads  A block for each chunk and key head. Four lanes norm a row's key and query. A warp makes
 *          half of K K^T or Q K^T. Then a warp makes one head's T or P, a lane for each column.
 * Bytes    For each row, 16 N for each key head, and 264 for each head.
 * Order    T comes from forward substitution, in f32. */
template <int N> struct chunker {
    static constexpr int WARPS = CHUNK_THREADS / WARP;

    struct staged {
        chunk_keys<N> normed;
        float products[2][CHUNK_ROWS][CHUNK_ROWS + 8]; /* K K^T, Q K^T; padded for the banks */
    };

    const delta_args &a;
    staged &in;
    delta_chunk chunk;

    DEVICE delta_row row_at(int i, int head) {
        return {a, N, chunk.first_row + min(i, chunk.n_rows - 1), head};
    }

    /* The i-th of the heads that use this block's key head. */
    DEVICE int head_at(int i) {
        return a.keys_cycle ? blockIdx.y + i * a.n_key_heads
                            : blockIdx.y * (a.n_heads / a.n_key_heads) + i;
    }

    DEVICE void norm(split_matrix<N> &to, const float4 (&x)[N / 16], float length) {
        const int row = threadIdx.x / 4, part = threadIdx.x % 4;
        float sum = 0;
        UNROLL
        for (int c = 0; c < N / 16; c++) sum = add_squares(sum, x[c]);
        const float scale = scale_to(quad_sum(sum), row < chunk.n_rows ? length : 0);
        UNROLL
        for (int c = 0; c < N / 16; c++) {
            to.put_pair(row, 2 * c, part, x[c].x * scale, x[c].y * scale);
            to.put_pair(row, 2 * c + 1, part, x[c].z * scale, x[c].w * scale);
        }
    }

    DEVICE void stage_keys() {
        delta_row row = row_at(threadIdx.x / 4, head_at(0));
        float4 key[N / 16], query[N / 16];
        UNROLL
        for (int c = 0; c < N / 16; c++) {
            key[c] = quad_at(row.key(), 4 * c + threadIdx.x % 4);
            query[c] = quad_at(row.query(), 4 * c + threadIdx.x % 4);
        }
        norm(in.normed.keys, key, 1), norm(in.normed.queries, query, rsqrtf(N));
        __syncthreads();
    }

    DEVICE void multiply_by_keys() {
        const int which = warp_id() / 2, m = warp_id() % 2;
        const split_matrix<N> &rows = which ? in.normed.queries : in.normed.keys;
        float sums[ROW_OCTETS][4] = {};
        UNROLL
        for (int k = 0; k < N / 16; k++) {
            const left_operand left = rows.left(m, k);
            UNROLL
            for (int n = 0; n < ROW_OCTETS; n++)
                left.multiply_into(sums[n], in.normed.keys.right_transposed(k, n));
        }
        UNROLL
        for (int i = 0; i < 2 * ROW_OCTETS; i++) {
            const int n = i / 2, h = i % 2;
            float *row = in.products[which][16 * m + 8 * h + lane_id() / 4];
            *reinterpret_cast<float2 *>(row + 8 * n + lane_id() % 4 * 2) = {sums[n][2 * h],
                                                                            sums[n][2 * h + 1]};
        }
        __syncthreads();
    }

    /* This lane's column of T, but for the decays. Lane i has row i's beta. */
    DEVICE void solve(float (&column)[CHUNK_ROWS], float beta) {
        UNROLL
        for (int i = 0; i < CHUNK_ROWS; i++) {
            float sum = i == lane_id();
            UNROLL
            for (int first = 0; first < i; first += 4) {
                const float4 quad = quad_at(in.products[0][i], first / 4);
                const float overlap[4] = {quad.x, quad.y, quad.z, quad.w};
                UNROLL
                for (int j = 0; j < 4; j++)
                    if (first + j < i) sum = fmaf(-overlap[j], column[first + j], sum);
            }
            column[i] = sum * __shfl_sync(ALL_LANES, beta, i);
        }
    }

    DEVICE void make_matrix(int head, bool is_solver) {
        const int lane = lane_id();
        delta_row row = row_at(lane, head);
        const float raw_step = row.raw_step();
        float column[CHUNK_ROWS];
        if (is_solver) {
            solve(column, lane < chunk.n_rows ? sigmoid(row.raw_beta()) : 0);
        } else {
            UNROLL
            for (int i = 0; i < CHUNK_ROWS; i++) column[i] = in.products[1][i][lane];
        }

        const float own_decay = lane < chunk.n_rows ? decayer{a, head}(raw_step) : 1;
        float from_start = 1, since = 1;
        UNROLL
        for (int i = 0; i < CHUNK_ROWS; i++) {
            const float decay = __shfl_sync(ALL_LANES, own_decay, i);
            from_start *= i <= lane ? decay : 1;
            since *= i <= lane ? 1 : decay;
            column[i] = i < lane ? 0 : column[i] * since;
        }
        chunk_head &out = head_of(a, blockIdx.x, head);
        (is_solver ? out.solver : out.reader).put_row(lane, column);
        if (!is_solver) out.from_start[lane] = from_start, out.to_end[lane] = since;
    }

    DEVICE void run() {
        await_earlier_kernels();
        stage_keys();
        copy_by_block(keys_of<N>(a, blockIdx.x, blockIdx.y), in.normed,
                      [](uint4 *to, const uint4 *from) { *to = *from; });
        multiply_by_keys();
        UNROLL_BY(1)
        for (int job = warp_id(); job < 2 * (a.n_heads / a.n_key_heads); job += WARPS)
            make_matrix(head_at(job / 2), job % 2 == 0);
        /* Any sooner, and the scan's few long blocks would crowd on the first SMs to fall free. */
        let_next_kernel_start();
    }
};

/* The three equations above, chunk by chunk, and transposed: the state is the left operand, and so
 * it never leaves the registers that mma adds it up in.
 *
 * Shapes   The state and `recalled` as for delta_rule.
 * Threads  A block has a slab of 32 columns of one head and sequence. A warp has 16 columns, and
 *          half of their N rows; two such warps add their sums through shared memory. The first of
 *          them writes `recalled`, and the second reads V. The next chunk is copied meanwhile.
 * Bytes    The state once in and once out, and what delta_chunk left once for each slab.
 * Order    It depends on where the chunks begin. */
template <int N> struct scanner {
    static constexpr int STEPS = N / 32; /* of 16 rows of the state, in a warp */

    /* [16 columns, CHUNK_ROWS]. Lane 4g + t has columns 2g and 2g + 1, as mma's g and g + 8. */
    using by_row = float[ROW_OCTETS][4];
    using mailbox = float4[ROW_OCTETS][WARP];

    struct stage : chunk_keys<N>, chunk_head {};
    struct staged {
        stage stages[2];
        mailbox missing[4], recalled[2];
    };
    static_assert(sizeof(staged) == SCAN_SHARED_BYTES(N));

    const delta_args &a;
    staged &in;
    batch_seq seq;
    int head;
    float state[2 * STEPS][4] = {};

    DEVICE int half() { return warp_id() % 2; }
    DEVICE int slab_column() { return warp_id() / 2 * 16 + lane_id() / 4 * 2; }
    DEVICE int column() { return blockIdx.x * SLAB_COLS + slab_column(); }

    /* Calls visit(the float4 in a stored state, this lane's first pair of it, its second). */
    template <class Visit> DEVICE void for_state(int table_at, Visit visit) {
        float4 *mine = slab_of(a, table_at, head, blockIdx.x * SLAB_COLS) +
                       half() * STEPS * SLAB_THREADS + 4 * slab_column() + lane_id() % 4;
        UNROLL
        for (int i = 0; i < 2 * STEPS; i++) {
            const int k = i / 2, h = i % 2;
            visit(mine[k * SLAB_THREADS + 4 * h], state[2 * k] + 2 * h, state[2 * k + 1] + 2 * h);
        }
    }

    DEVICE void load(int table_at) {
        for_state(table_at, [](float4 from, float *p, float *q) {
            p[0] = from.x, p[1] = from.y, q[0] = from.z, q[1] = from.w;
        });
    }

    DEVICE void store(int table_at) {
        for_state(table_at, [](float4 &to, const float *p, const float *q) {
            to = {p[0], p[1], q[0], q[1]};
        });
    }

    DEVICE void fetch(int chunk) {
        const auto copy = [](uint4 *to, const uint4 *from) {
            copy_async(shared_address(to), from);
        };
        const int key_head = delta_row{a, N, 0, head}.key_head();
        copy_by_block<chunk_keys<N>>(in.stages[chunk % 2], keys_of<N>(a, chunk, key_head), copy);
        copy_by_block<chunk_head>(in.stages[chunk % 2], head_of(a, chunk, head), copy);
        commit_copies();
    }

    /* Calls visit(row of the step, the two columns' items of x) for this lane's real rows. */
    template <class Visit> DEVICE void for_rows(by_row &x, delta_chunk rows, Visit visit) {
        UNROLL
        for (int i = 0; i < 2 * ROW_OCTETS; i++) {
            const int n = i / 2, e = i % 2, row = 8 * n + lane_id() % 4 * 2 + e;
            if (row < rows.n_rows) visit(rows.first_row + row, x[n][e], x[n][e + 2]);
        }
    }

    DEVICE void scale(by_row &x, const float *factors) {
        UNROLL
        for (int n = 0; n < ROW_OCTETS; n++) {
            const float2 f = reinterpret_cast<const float2 *>(factors)[4 * n + lane_id() % 4];
            x[n][0] *= f.x, x[n][1] *= f.y, x[n][2] *= f.x, x[n][3] *= f.y;
        }
    }

    DEVICE void send(mailbox &to, const by_row &x) {
        UNROLL
        for (int n = 0; n < ROW_OCTETS; n++)
            to[n][lane_id()] = {x[n][0], x[n][1], x[n][2], x[n][3]};
    }

    DEVICE void add_sent(by_row &x, const mailbox &from) {
        UNROLL
        for (int n = 0; n < ROW_OCTETS; n++) {
            const float4 v = from[n][lane_id()];
            x[n][0] += v.x, x[n][1] += v.y, x[n][2] += v.z, x[n][3] += v.w;
        }
    }

    /* y += x m, where m has only zeros below its diagonal. */
    DEVICE void add_triangular(by_row &y, const by_row &x, const split_matrix<CHUNK_ROWS> &m) {
        UNROLL
        for (int k = 0; k < ROW_OCTETS / 2; k++) {
            const left_operand left = left_from(x + 2 * k);
            UNROLL
            for (int n = 2 * k; n < ROW_OCTETS; n++) left.multiply_into(y[n], m.right(k, n));
        }
    }

    /* This warp's share of K S and Q S. */
    DEVICE void recall(by_row &by_keys, by_row &by_queries, const stage &s) {
        UNROLL
        for (int k = 0; k < STEPS; k++) {
            const left_operand left = left_from(state + 2 * k);
            UNROLL
            for (int n = 0; n < ROW_OCTETS; n++) {
                const int step = half() * STEPS + k;
                left.multiply_into(by_keys[n], s.keys.right_transposed(step, n));
                left.multiply_into(by_queries[n], s.queries.right_transposed(step, n));
            }
        }
    }

    DEVICE void update(by_row &corrected, const stage &s) {
        const float kept = s.from_start[CHUNK_ROWS - 1];
        UNROLL
        for (int i = 0; i < 8 * STEPS; i++) state[i / 4][i % 4] *= kept;
        scale(corrected, s.to_end);
        UNROLL
        for (int k = 0; k < ROW_OCTETS / 2; k++) {
            const left_operand left = left_from(corrected + 2 * k);
            UNROLL
            for (int n = 0; n < 2 * STEPS; n++)
                left.multiply_into(state[n], s.keys.right(k, half() * 2 * STEPS + n));
        }
    }

    DEVICE void advance(delta_chunk rows, const stage &s) {
        by_row values = {}, missing = {}, recalled = {}, corrected = {};
        if (half() == 1)
            for_rows(values, rows, [&](int row, float &first, float &second) {
                const float *value = delta_row{a, N, row, head}.value() + column();
                const float2 v = *reinterpret_cast<const float2 *>(value);
                first = v.x, second = v.y;
            });
        recall(missing, recalled, s);
        scale(missing, s.from_start);
        UNROLL
        for (int i = 0; i < 4 * ROW_OCTETS; i++)
            missing[i / 4][i % 4] = values[i / 4][i % 4] - missing[i / 4][i % 4];
        send(in.missing[warp_id()], missing);
        if (half() == 1) send(in.recalled[warp_id() / 2], recalled);
        __syncthreads();

        add_sent(missing, in.missing[warp_id() ^ 1]);
        add_triangular(corrected, missing, s.solver);
        if (half() == 0) {
            add_sent(recalled, in.recalled[warp_id() / 2]);
            scale(recalled, s.from_start);
            add_triangular(recalled, corrected, s.reader);
            for_rows(recalled, rows, [&](int row, float first, float second) {
                float *to = row_of(a.recalled, row) + head * N + column();
                *reinterpret_cast<float2 *>(to) = {first, second};
            });
        }
        update(corrected, s);
    }

    DEVICE void run(int chunk) {
        snapshots due = {a.step, seq};
        await_earlier_kernels();
        fetch(chunk);
        if (!starts_from_zero(seq)) load(seq.state_at);
        UNROLL_BY(1)
        for (int row = 0;; chunk++) {
            while (row == due.row) store(due.take());
            if (row == seq.n_rows) break;
            const delta_chunk rows = chunk_from(&seq, row, due.row);
            row += rows.n_rows;
            await_copies<0>();
            if (row < seq.n_rows) fetch(chunk + 1);
            advance(rows, in.stages[chunk % 2]);
        }
        store(seq.state_at);
    }
};

template <int N> DEVICE void prepare_chunk(const delta_args &a) {
    __shared__ typename chunker<N>::staged in;
    chunker<N>{a, in, a.step->chunks[blockIdx.x]}.run();
}

template <int N> DEVICE void scan_chunks(const delta_args &a) {
    let_next_kernel_start();
    auto &in = *reinterpret_cast<typename scanner<N>::staged *>(dynamic_shared);
    const delta_scan scan = a.step->scans[blockIdx.z];
    scanner<N>{a, in, a.step->seqs[scan.seq], (int)blockIdx.y}.run(scan.first_chunk);
}

KERNEL(CHUNK_THREADS, 4) delta_chunk_64(const delta_args a) { prepare_chunk<64>(a); }
KERNEL(CHUNK_THREADS, 3) delta_chunk_128(const delta_args a) { prepare_chunk<128>(a); }
KERNEL(CHUNK_THREADS, 2) delta_scan_64(const delta_args a) { scan_chunks<64>(a); }
KERNEL(CHUNK_THREADS, 2) delta_scan_128(const delta_args a) { scan_chunks<128>(a); }
