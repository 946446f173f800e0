/* Flash attention over the paged cache, on tensor cores.
 *
 * Shapes   qkv: f32 [T, heads]. y: a matmul's input [T, n_heads * head_size]. A head size below the
 *          kernel's is filled up with zeros.
 * Threads  A block takes items of the step's plan, for one KV head. A warp has 16 queries, which
 *          are all the heads of a group for one row after another, and a slice of the output's
 *          columns. A walked item is 64 queries and all their spans. A spread item is 16 queries
 *          and one span, and the last of their blocks to arrive merges the spans. A wide item
 *          is a spread one of up to 68 queries.
 * Bytes    The keys and values once for each item's queries, so once for a token and its
 *          drafts. Under KV_Q8_0, the block widens each tile to F16 in shared memory first.
 * Order    Within a span, the online softmax over tiles of 32 positions, in turn. Spans start at
 *          fixed positions and are merged in turn. A tile or span beyond a query changes
 *          nothing. */
#include "kernels/cuda/device/pages.cuh"
#include "kernels/cuda/device/unpack.cuh"

/* What a sum taken against the largest score `from` is worth against `to`. */
DEVICE float fade(float from, float to) { return from == to ? 1 : exp_2(from - to); }

/* The softmax's denominator so far, for one query. */
struct denominator {
    float largest = -INFINITY, total = 0;
    float kept, added; /* the shares of the old sums and of the span, in the last merge */

    DEVICE void merge(float span_largest, float span_total) {
        const float both = fmaxf(largest, span_largest);
        kept = fade(largest, both), added = fade(span_largest, both);
        largest = both;
        total = mix(total, span_total);
    }

    DEVICE float mix(float old_sum, float span_sum) {
        return fmaf(span_sum, added, old_sum * kept);
    }
};

template <int SIZE, int QUERIES, kv_type TYPE> struct attender {
    static constexpr int THREADS = ATTENTION_THREADS(SIZE, QUERIES),
                         STAGES = ATTENTION_STAGES(SIZE);
    static constexpr int RING = ATTENTION_RING(SIZE, QUERIES, TYPE);
    static constexpr bool WIDE = QUERIES == WIDE_QUERIES; /* its loops end raggedly */
    static constexpr int SLICES = THREADS / WARP / ((QUERIES + 15) / 16),
                         OCTETS = SIZE / SLICES / 8;
    static constexpr int ROW_BYTES = 2 * SIZE, CHUNKS = SIZE / 8, TILE_BYTES = KV_TILE * ROW_BYTES;
    static constexpr int STAGE_BYTES = ATTENTION_STAGE_BYTES(SIZE, TYPE);
    static constexpr int SLOT_FLOATS = SIZE + SLOT_EXTRA_FLOATS;

    const attention_args &a;
    attention_item item;
    int group, n_positions; /* heads to a KV head; what the item's last query sees */
    const int32_t *pages;

    /* For this lane's two queries, within the span. Each lane of a quad has part of the total. */
    int position[2];
    float largest[2], total[2], sums[OCTETS][4];

    DEVICE int query_of_warp() { return warp_id() / SLICES * 16; }

    /* The number within the item of this lane's query h, and the first of its two columns. */
    DEVICE int query(int h) { return query_of_warp() + lane_id() / 4 + 8 * h; }
    DEVICE int column(int octet) {
        return (warp_id() % SLICES * OCTETS + octet) * 8 + lane_id() % 4 * 2;
    }

    struct place {
        int row, head;
    };

    DEVICE place place_of(int q) {
        q += item.first_query;
        return {item.first_row + q / group, (int)blockIdx.y * group + q % group};
    }

    DEVICE const float *query_at(place p) {
        return row_of(a.qkv, p.row) + p.head * a.heads.query_stride;
    }

    DEVICE void load_queries() {
        UNROLL_BY(4)
        for (int first = 0; first < QUERIES * CHUNKS; first += THREADS) {
            const int q = (first + threadIdx.x) / CHUNKS, chunk = threadIdx.x % CHUNKS;
            if (WIDE && q >= QUERIES) break;
            uint4 packed = {};
            if (q < item.n_queries && 8 * chunk < a.heads.head_size) {
                const float4 *x =
                    reinterpret_cast<const float4 *>(query_at(place_of(q))) + 2 * chunk;
                const float4 u = x[0], v = x[1];
                packed = {pack_clamped(u.x, u.y), pack_clamped(u.z, u.w), pack_clamped(v.x, v.y),
                          pack_clamped(v.z, v.w)};
            }
            *reinterpret_cast<uint4 *>(dynamic_shared + swizzled<ROW_BYTES>(q, chunk)) = packed;
        }
    }

    /* A stage is a tile of keys and one of values, in the cache's type. */
    DEVICE int stage_offset(int stage) {
        return ATTENTION_F16_ROWS(QUERIES, TYPE) * ROW_BYTES + stage * STAGE_BYTES;
    }

    /* The same as F16, which the tensor cores read. */
    DEVICE uint32_t keys_in(int stage) {
        return shared_address(dynamic_shared) +
               (TYPE == KV_F16 ? stage_offset(stage) : QUERIES * ROW_BYTES);
    }

    DEVICE int block_of(int tile) {
        return tile * KV_TILE < n_positions ? pages[page_of(a.pool, tile * KV_TILE)] : 0;
    }

    /* Positions that nobody has written may hold anything, so they come as zeros. */
    DEVICE void fetch_f16(int stage, int tile, const uint8_t *keys) {
        UNROLL
        for (int i = 0; i < KV_TILE * CHUNKS; i += THREADS) {
            const int r = i / CHUNKS + threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
            if (WIDE && r >= KV_TILE) break;
            const bool real = tile * KV_TILE + r < n_positions && 8 * chunk < a.heads.head_size;
            const uint8_t *from = keys + (real ? 2 * r * a.heads.head_size + 16 * chunk : 0);
            const uint32_t to = keys_in(stage) + swizzled<ROW_BYTES>(r, chunk);
            copy_async(to, from, real);
            copy_async(to + TILE_BYTES, from + value_distance(a.pool, a.heads, TYPE), real);
        }
    }

    /* The tiles come whole, and as they lie. */
    DEVICE void fetch_q8(int stage, const uint8_t *keys) {
        UNROLL
        for (int i = 0; i < STAGE_BYTES / 2; i += 16 * THREADS) {
            const int at = i + 16 * threadIdx.x;
            if (at >= KV_TILE * KV_BYTES(TYPE, a.heads.head_size)) break;
            const uint32_t to = shared_address(dynamic_shared) + stage_offset(stage) + at;
            copy_async(to, keys + at);
            copy_async(to + STAGE_BYTES / 2, keys + at + value_distance(a.pool, a.heads, TYPE));
        }
    }

    DEVICE void fetch(int stage, int tile, int block) {
        const uint8_t *keys = keys_at(a.pool, a.heads, TYPE, block, blockIdx.y, tile);
        if constexpr (TYPE == KV_F16)
            fetch_f16(stage, tile, keys);
        else
            fetch_q8(stage, keys);
    }

    /* Eight of a tile's integers from number i on, times their scale. */
    DEVICE uint4 widen_chunk(const uint8_t *tile, int i) {
        const uint2 bytes = *reinterpret_cast<const uint2 *>(tile + i);
        const __half2 scale =
            __half2half2(*reinterpret_cast<const __half *>(tile + scale_offset(a.heads, i)));
        const auto pair = [&](uint32_t word, int half) {
            const __half2 zero = as_half2(PAIR_1024 + 128 * PAIR_OF_ONES);
            return as_bits(__hmul2_rn(__hsub2(widen_bytes(word, half), zero), scale));
        };
        return {pair(bytes.x, 0), pair(bytes.x, 1), pair(bytes.y, 0), pair(bytes.y, 1)};
    }

    /* Makes of a stage what fetch_f16 would have brought. */
    DEVICE void widen(int stage, int tile) {
        const uint8_t *from = dynamic_shared + stage_offset(stage);
        UNROLL
        for (int i = 0; i < KV_TILE * CHUNKS; i += THREADS) {
            const int r = i / CHUNKS + threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
            if (WIDE && r >= KV_TILE) break;
            uint4 keys = {}, values = {};
            if (tile * KV_TILE + r < n_positions && 8 * chunk < a.heads.head_size) {
                keys = widen_chunk(from, r * a.heads.head_size + 8 * chunk);
                values = widen_chunk(from + STAGE_BYTES / 2, r * a.heads.head_size + 8 * chunk);
            }
            uint8_t *to = dynamic_shared + QUERIES * ROW_BYTES + swizzled<ROW_BYTES>(r, chunk);
            *reinterpret_cast<uint4 *>(to) = keys;
            *reinterpret_cast<uint4 *>(to + TILE_BYTES) = values;
        }
        __syncthreads();
    }

    DEVICE void score(float (&scores)[4][4], int stage) {
        const int lane = lane_id(), wanted = query_of_warp() + lane % 16;
        const int q = WIDE && wanted >= QUERIES ? wanted - 16 : wanted; /* in the same banks */
        UNROLL_BY(WIDE ? 4 : CHUNKS / 2) /* ten warps leave no registers for all the addresses */
        for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
            uint32_t queries[4], keys[4];
            load_matrices(queries, shared_address(dynamic_shared) +
                                       swizzled<ROW_BYTES>(q, chunk + lane / 16));
            UNROLL
            for (int n = 0; n < 4; n += 2) {
                load_matrices(
                    keys, keys_in(stage) + 8 * n * ROW_BYTES +
                              swizzled<ROW_BYTES>(lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
                mma(scores[n], queries, keys[0], keys[1]);
                mma(scores[n + 1], queries, keys[2], keys[3]);
            }
        }
    }

    /* Turns scores into the weights of the values, as A operands, and fades the sums so far. */
    DEVICE void weigh(uint32_t (&weights)[2][4], float (&scores)[4][4], int tile) {
        UNROLL
        for (int h = 0; h < 2; h++) {
            const int last_seen = position[h] - tile * KV_TILE - lane_id() % 4 * 2;
            float most = largest[h];
            UNROLL
            for (int i = 0; i < 8; i++) {
                float &s = scores[i / 2][2 * h + i % 2];
                s = i / 2 * 8 + i % 2 <= last_seen ? s * a.scale : -INFINITY;
                most = fmaxf(most, s);
            }
            most = quad_max(most);
            const float kept = fade(largest[h], most), base = most == -INFINITY ? 0 : most;
            largest[h] = most;
            total[h] *= kept;
            UNROLL
            for (int n = 0; n < 4; n++) {
                const float p = exp_2(scores[n][2 * h] - base),
                            q = exp_2(scores[n][2 * h + 1] - base);
                total[h] += p + q;
                weights[n / 2][n % 2 * 2 + h] = as_bits(__floats2half2_rn(p, q));
            }
            UNROLL
            for (int i = 0; i < 2 * OCTETS; i++) sums[i / 2][2 * h + i % 2] *= kept;
        }
    }

    DEVICE void add_values(const uint32_t (&weights)[2][4], int stage) {
        UNROLL
        for (int k = 0; k < 2; k++) {
            UNROLL
            for (int octet = 0; octet < OCTETS; octet += 2) {
                uint32_t values[4];
                const int chunk = warp_id() % SLICES * OCTETS + octet + lane_id() / 16;
                load_transposed(values, keys_in(stage) + TILE_BYTES + 16 * k * ROW_BYTES +
                                            swizzled<ROW_BYTES>(lane_id() % 16, chunk));
                mma(sums[octet], weights[k], values[0], values[1]);
                mma(sums[octet + 1], weights[k], values[2], values[3]);
            }
        }
    }

    /* Goes through the item's spans, and calls end_span() with the sums of each. */
    template <class EndSpan> DEVICE void walk(EndSpan end_span) {
        group = a.heads.n_heads / a.heads.n_kv_heads;
        pages = a.step->blocks + item.pages_at;
        n_positions = item.position + (item.first_query + item.n_queries - 1) / group + 1;
        if (QUERIES != WALKED_QUERIES)
            n_positions = min(n_positions, span_first_tile(item.span + 1) * KV_TILE);
        UNROLL
        for (int h = 0; h < 2; h++)
            position[h] = item.position + (item.first_query + query(h)) / group;

        const int end_tile = (n_positions + KV_TILE - 1) / KV_TILE;
        int tile = span_first_tile(item.span);
        prefetch_to_l1(pages + page_of(a.pool, tile * KV_TILE));
        await_earlier_kernels();
        __syncthreads(); /* the last item's readers are done with shared memory */
        UNROLL_BY(1)
        for (int i = 0; i < STAGES - 1; i++) {
            if (tile + i < end_tile) fetch(i, tile + i, block_of(tile + i));
            commit_copies();
        }
        int next_block = block_of(tile + STAGES - 1); /* looked up a turn before it is needed */
        load_queries();

        for (int span = item.span, stage = 0, spent = STAGES - 1; tile < end_tile; span++) {
            largest[0] = largest[1] = -INFINITY, total[0] = total[1] = 0;
            UNROLL
            for (int i = 0; i < 4 * OCTETS; i++) sums[i / 4][i % 4] = 0;
            UNROLL_BY(1)
            for (const int end = min(end_tile, span_first_tile(span + 1)); tile < end; tile++) {
                await_copies<STAGES - 2>();
                if constexpr (RING < STAGES) widen(stage, tile), spent = stage;
                if (tile + STAGES - 1 < end_tile) fetch(spent, tile + STAGES - 1, next_block);
                commit_copies();
                next_block = block_of(tile + STAGES);

                if constexpr (TYPE == KV_Q8_0 && RING == STAGES) widen(stage, tile);
                if (!WIDE || query_of_warp() < item.n_queries) {
                    float scores[4][4] = {};
                    uint32_t weights[2][4];
                    score(scores, stage);
                    weigh(weights, scores, tile);
                    add_values(weights, stage);
                }
                spent = stage;
                stage = stage == RING - 1 ? 0 : stage + 1;
            }
            total[0] = quad_sum(total[0]), total[1] = quad_sum(total[1]);
            end_span();
        }
    }

    DEVICE bool is_gated() { return a.heads.query_stride > a.heads.head_size; }

    /* The gates of two neighbouring outputs. They lie after the query. */
    DEVICE float2 gates_at(place p, int column) {
        const int n = a.heads.head_size;
        if (!is_gated() || column >= n) return {};
        return *reinterpret_cast<const float2 *>(query_at(p) + n + column);
    }

    DEVICE void put(place p, int column, float first, float second, float inverse_total,
                    float2 gates) {
        const int n = a.heads.head_size;
        if (column >= n) return;
        first *= inverse_total, second *= inverse_total;
        if (is_gated()) first *= sigmoid(gates.x), second *= sigmoid(gates.y);
        *reinterpret_cast<uint32_t *>(row_of(a.y, p.row) + p.head * n + column) =
            pack_input(first, second);
    }

    DEVICE void run_walked() {
        denominator norms[2];
        float merged[OCTETS][4] = {};
        walk([&] {
            UNROLL
            for (int h = 0; h < 2; h++) norms[h].merge(largest[h], total[h]);
            UNROLL
            for (int i = 0; i < 4 * OCTETS; i++)
                merged[i / 4][i % 4] =
                    norms[i % 4 / 2].mix(merged[i / 4][i % 4], sums[i / 4][i % 4]);
        });
        UNROLL
        for (int h = 0; h < 2; h++) {
            if (query(h) >= item.n_queries) continue;
            const place p = place_of(query(h));
            const float inverse = __fdividef(1, norms[h].total);
            float2 gates[OCTETS];
            UNROLL
            for (int i = 0; i < OCTETS; i++) gates[i] = gates_at(p, column(i));
            UNROLL
            for (int i = 0; i < OCTETS; i++)
                put(p, column(i), merged[i][2 * h], merged[i][2 * h + 1], inverse, gates[i]);
        }
    }

    /* A slot has one query's sums for one span, and then its largest score and its total. */
    DEVICE float *slot(int span, int q) {
        const size_t index = item.first_slot + span * item.n_queries + q;
        return a.slots + (index * gridDim.y + blockIdx.y) * SLOT_FLOATS;
    }

    DEVICE void merge_slots() {
        for (int i = threadIdx.x; i < item.n_queries * SIZE / 4; i += THREADS) {
            const int q = i / (SIZE / 4), at = i % (SIZE / 4) * 4;
            const place p = place_of(q);
            const float2 gates[2] = {gates_at(p, at), gates_at(p, at + 2)};
            denominator n;
            float4 y = {};
            UNROLL_BY(8)
            for (int span = 0; span < item.n_spans; span++) {
                const float2 of = __ldcg(reinterpret_cast<const float2 *>(slot(span, q) + SIZE));
                const float4 x = __ldcg(reinterpret_cast<const float4 *>(slot(span, q) + at));
                n.merge(of.x, of.y);
                y = {n.mix(y.x, x.x), n.mix(y.y, x.y), n.mix(y.z, x.z), n.mix(y.w, x.w)};
            }
            const float inverse = __fdividef(1, n.total);
            put(p, at, y.x, y.y, inverse, gates[0]);
            put(p, at + 2, y.z, y.w, inverse, gates[1]);
        }
    }

    DEVICE void run_spread() {
        walk([&] {
            UNROLL
            for (int h = 0; h < 2; h++) {
                if (query(h) >= item.n_queries) continue;
                float2 *to = reinterpret_cast<float2 *>(slot(item.span, query(h)));
                UNROLL
                for (int i = 0; i < OCTETS; i++)
                    to[column(i) / 2] = make_float2(sums[i][2 * h], sums[i][2 * h + 1]);
                if (column(0) == 0) to[SIZE / 2] = make_float2(largest[h], total[h]);
            }
        });
        if (is_last_to_arrive(a.arrivals + item.first_slot * gridDim.y + blockIdx.y, item.n_spans))
            merge_slots();
    }
};

template <int SIZE, int QUERIES, kv_type TYPE> DEVICE void spread(const attention_args &a) {
    const int32_t &n_items = QUERIES == WIDE_QUERIES ? a.step->n_wide : a.step->n_spread;
    const auto &items = QUERIES == WIDE_QUERIES ? a.step->wide : a.step->spread;
    if (!starts(blockIdx.x < n_items)) return;
    for (int i = blockIdx.x; i < n_items; i += gridDim.x)
        attender<SIZE, QUERIES, TYPE>{a, items[i]}.run_spread();
}

template <int SIZE, kv_type TYPE> DEVICE void walked(const attention_args &a) {
    if (starts(blockIdx.x < a.step->n_walked))
        attender<SIZE, WALKED_QUERIES, TYPE>{a, a.step->walked[blockIdx.x]}.run_walked();
}

/* Left to guess how many blocks share an SM, ptxas spills registers under KV_Q8_0. 0 says nothing.
 */
#define DEFINE_KERNELS(suffix, size, type)                                                         \
    KERNEL(ATTENTION_THREADS(size, SPREAD_QUERIES),                                                \
           type == KV_Q8_0 ? SPREAD_BLOCKS_PER_SM(size) : 0)                                       \
    attention_spread_##suffix(const attention_args a) { spread<size, SPREAD_QUERIES, type>(a); }   \
    KERNEL(ATTENTION_THREADS(size, WIDE_QUERIES), 1)                                               \
    attention_wide_##suffix(const attention_args a) { spread<size, WIDE_QUERIES, type>(a); }       \
    KERNEL(ATTENTION_THREADS(size, WALKED_QUERIES))                                                \
    attention_walked_##suffix(const attention_args a) { walked<size, type>(a); }

DEFINE_KERNELS(64, 64, KV_F16)
DEFINE_KERNELS(128, 128, KV_F16)
DEFINE_KERNELS(256, 256, KV_F16)
DEFINE_KERNELS(q8_64, 64, KV_Q8_0)
DEFINE_KERNELS(q8_128, 128, KV_Q8_0)
DEFINE_KERNELS(q8_256, 256, KV_Q8_0)
