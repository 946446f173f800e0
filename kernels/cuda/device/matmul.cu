/* y = W x on tensor cores, straight from packed weights.
 *
 * Shapes   W: up to four segments [any N, K], each in its own layout. x: F16 [T, K]. y: f32 [T, N];
 *          or F16 [T, N / 2] for SwiGLU, whose two segments have one layout.
 * Threads  A block takes a tile of 8 strips by 16 to 128 rows of x. A warp has two strips,
 *          which for SwiGLU are a gate's and its partner's. Weights are the A operand, so 8 rows of
 *          x make a whole mma. Steps pass through shared memory in a ring of stages, filled by
 *          cp.async, and the first weights come while the earlier kernels still run. The grid is
 *          (bands of x, tiles, splits or 1). With experts, a band is some picks of one expert, and
 *          nothing is fetched before the earlier kernels have chosen them.
 * Bytes    The weights once for each band, so once for up to 64 rows; x from L2, once for each
 *          tile.
 * Order    K is cut into splits, by W's shape and the GPU alone. Within a split, one mma for each
 *          16 columns, left to right. The splits are then added left to right: by the block that
 *          walks through them all, or by the last to arrive if they were spread over blocks. */
#include "kernels/cuda/device/unpack.cuh"

template <int ROWS> struct tile {
    static constexpr int THREADS = MATMUL_THREADS(ROWS);
    static constexpr int SHARERS = THREADS / 128;       /* warps that have the same two strips */
    static constexpr int OCTETS = ROWS / SHARERS / 8;   /* of x's rows, for each warp */
    static constexpr int X_COPIES = ROWS * 8 / THREADS; /* for each thread and step */
    static constexpr int LEAD_STEPS = 12; /* the next kernel may start so long before the end */

    const matmul_args &a;
    int n_rows;       /* of x, from this band's first on */
    int first_row;    /* or the place of its first pick */
    int pair, sharer; /* this warp's */
    strips w;         /* where its first strip is */
    int strip[2], first_output, first_step, end_step;
    struct {
        const uint8_t *records, *seconds;
    } fetched[2 / SHARERS];  /* warps that share two strips fetch one each */
    uint32_t x_at[X_COPIES]; /* in chunks of 16 bytes */
    float sums[2][OCTETS][4] = {};

    /* Which row of the band element e of a fragment of sums belongs to. */
    DEVICE int row(int octet, int e) {
        return (sharer * OCTETS + octet) * 8 + lane_id() % 4 * 2 + e % 2;
    }

    /* The row of y that a row of the band is written to. */
    DEVICE int target(int r) {
        return a.picks.order ? a.picks.order[first_row + r] : first_row + r;
    }

    DEVICE void find_strips(int expert) {
        const bool swiglu = a.end == END_SWIGLU;
        matmul_segment segment = a.segments[0];
        UNROLL
        for (int i = 1; i < MATMUL_SEGMENTS; i++)
            if (!swiglu && i < a.n_segments && (int)blockIdx.y >= a.segments[i].first_tile)
                segment = a.segments[i];
        w = segment.w;
        first_output = segment.first_output;
        const int first = (blockIdx.y - segment.first_tile) * (TILE_STRIPS / 2) + pair;
        UNROLL
        for (int i = 0; i < 2; i++) strip[i] = swiglu ? first : 2 * first + i;
        UNROLL
        for (int i = 0; i < 2 / SHARERS; i++) {
            const strips from = swiglu && sharer + i ? a.segments[1].w : w;
            int number = strip[0] + (swiglu ? 0 : sharer + i);
            if (number * STRIP_ROWS >= w.n_rows) number = 0; /* its sums are thrown away */
            number += expert * (w.n_rows / STRIP_ROWS);
            fetched[i] = {records_of(from, number), seconds_of(from, number)};
        }
    }

    DEVICE void find_input() {
        UNROLL
        for (int i = 0; i < X_COPIES; i++) {
            const int r = (i * THREADS + threadIdx.x) / 8;
            int from = target(r < n_rows ? r : 0);
            if (a.picks.order) from /= a.picks_per_input;
            if (a.max_samples) from = a.step->samples[a.first_sample + from].row;
            x_at[i] = from * (a.x.stride / 8) + threadIdx.x % 8;
        }
    }

    /* A stage is the band's 64 columns of x, and then a slot for each strip. */
    template <int FORM> DEVICE int slot(int i) {
        return ROWS * 2 * STEP_COLS + (2 * pair + i) * MATMUL_SLOT_BYTES(FORM);
    }

    template <int FORM> DEVICE uint32_t stage_address(int stage) {
        return shared_address(dynamic_shared) + stage * MATMUL_STAGE_BYTES(ROWS, FORM);
    }

    template <int FORM> DEVICE void fetch_weights(int stage, int step) {
        const int mine = 16 * lane_id();
        const auto copy = [](uint32_t to, const void *from) {
            ROWS < 64 ? copy_async_once(to, from) : copy_async(to, from);
        };
        UNROLL
        for (int i = 0; i < 2 / SHARERS; i++) {
            const auto &[records, seconds] = fetched[i];
            const uint8_t *record = records + (size_t)step * RECORD_BYTES(FORM) + mine;
            const uint32_t place = stage_address<FORM>(stage) + slot<FORM>(sharer + i) + mine;
            UNROLL
            for (int at = 0; at < RECORD_BYTES(FORM); at += PLANE_BYTES)
                if (at + mine < RECORD_BYTES(FORM)) copy(place + at, record + at);
            if (needs_second(FORM, w.scaling, step, first_step) && mine < TABLE_BYTES)
                copy(place + RECORD_BYTES(FORM),
                     seconds + second_offset(FORM, w.scaling, step) + mine);
        }
    }

    template <int FORM> DEVICE void fetch_input(int stage, int step) {
        UNROLL
        for (int i = 0; i < X_COPIES; i++) {
            const int r = (i * THREADS + threadIdx.x) / 8;
            copy_async(stage_address<FORM>(stage) + swizzled<128>(r, threadIdx.x % 8),
                       reinterpret_cast<const uint4 *>(a.x.at) + (x_at[i] + 8 * step), r < n_rows);
        }
    }

    /* One group of copies, which is empty beyond the last step. */
    template <int FORM> DEVICE void fetch(int stage, int step) {
        if (step < end_step) fetch_weights<FORM>(stage, step), fetch_input<FORM>(stage, step);
        commit_copies();
    }

    /* Fetches the first n_stages steps. Their weights do not wait for the earlier kernels. */
    template <int FORM> DEVICE void begin(int n_stages) {
        UNROLL_BY(1)
        for (int i = 0; i < min(n_stages, end_step - first_step); i++)
            fetch_weights<FORM>(i, first_step + i);
        await_earlier_kernels();
        UNROLL_BY(1)
        for (int i = 0; i < n_stages; i++) {
            if (first_step + i < end_step) fetch_input<FORM>(i, first_step + i);
            commit_copies();
        }
    }

    template <int FORM> DEVICE void load_weights(unpacker<FORM> &held, int i, int stage, int step) {
        const uint8_t *at = dynamic_shared + stage * MATMUL_STAGE_BYTES(ROWS, FORM) + slot<FORM>(i);
        if (needs_second(FORM, w.scaling, step, first_step))
            held.load_second(at + RECORD_BYTES(FORM));
        held.load(at, w);
    }

    template <int FORM>
    DEVICE void multiply(float (&split)[2][OCTETS][4], unpacker<FORM> (&held)[2], int stage) {
        const int r = sharer * OCTETS * 8 + lane_id() / 16 * 8 + lane_id() % 8;
        UNROLL
        for (int j = 0; j < 4; j++) {
            uint32_t weights[2][4], x[4];
            UNROLL
            for (int i = 0; i < 2; i++) held[i].fragment(weights[i], j);
            const uint32_t first =
                stage_address<FORM>(stage) + swizzled<128>(r, 2 * j + lane_id() / 8 % 2);
            UNROLL
            for (int octet = 0; octet < OCTETS; octet += 2) {
                load_matrices(x, first + octet * 8 * 128);
                UNROLL
                for (int i = 0; i < 2; i++) {
                    mma(split[i][octet], weights[i], x[0], x[1]);
                    mma(split[i][octet + 1], weights[i], x[2], x[3]);
                }
            }
        }
    }

    DEVICE void add_split(const float (&split)[2][OCTETS][4]) {
        UNROLL
        for (int i = 0; i < 8 * OCTETS; i++)
            sums[i % 2][i / 8][i / 2 % 4] += split[i % 2][i / 8][i / 2 % 4];
    }

    template <int FORM, int STAGES = MATMUL_STAGES(ROWS, FORM)> DEVICE void walk() {
        unpacker<FORM> held[2] = {};
        begin<FORM>(STAGES - 1);
        for (int step = first_step, stage = 0, spent = STAGES - 1; step < end_step;) {
            float split[2][OCTETS][4] = {};
            UNROLL_BY(1)
            for (const int end = min(end_step, step + a.split_steps); step < end; step++) {
                await_copies<STAGES - 2>();
                fetch<FORM>(spent, step + STAGES - 1);
                if (step == max(first_step, end_step - LEAD_STEPS)) let_next_kernel_start();
                UNROLL
                for (int i = 0; i < 2; i++) load_weights(held[i], i, stage, step);
                multiply<FORM>(split, held, stage);
                spent = stage;
                stage = stage == STAGES - 1 ? 0 : stage + 1;
            }
            add_split(split);
        }
    }

    /* Leaves this block's split with the others. Returns true, with their sum, in one block. */
    DEVICE bool gather() {
        const int index = blockIdx.y * gridDim.x + blockIdx.x;
        constexpr int ROW_QUADS = TILE_OUTPUTS / 4;
        float4 *mine = reinterpret_cast<float4 *>(a.partials) +
                       (size_t)index * gridDim.z * ROWS * ROW_QUADS + 8 * pair + lane_id() / 4;
        UNROLL
        for (int i = 0; i < 2 * OCTETS; i++) {
            float(&s)[4] = sums[0][i / 2], (&t)[4] = sums[1][i / 2];
            const int e = i % 2, r = row(i / 2, e);
            if (r < n_rows)
                __stcg(&mine[(blockIdx.z * ROWS + r) * ROW_QUADS],
                       make_float4(s[e], s[e + 2], t[e], t[e + 2]));
            s[e] = s[e + 2] = t[e] = t[e + 2] = 0;
        }
        if (!is_last_to_arrive(a.arrivals + index, gridDim.z)) return false;

        /* Several splits are loaded before any is added, since each load takes a trip to L2. */
        constexpr int AHEAD = ROWS < 64 ? 64 / ROWS : 1;
        UNROLL_BY(1)
        for (int first = 0; first < gridDim.z; first += AHEAD) {
            float4 loaded[AHEAD][2 * OCTETS] = {};
            UNROLL
            for (int k = 0; k < AHEAD * 2 * OCTETS; k++) {
                const int z = k / (2 * OCTETS), i = k % (2 * OCTETS), r = row(i / 2, i % 2);
                if (r < n_rows && first + z < gridDim.z)
                    loaded[z][i] = __ldcg(&mine[((first + z) * ROWS + r) * ROW_QUADS]);
            }
            UNROLL
            for (int k = 0; k < AHEAD * 2 * OCTETS; k++) {
                const int i = k % (2 * OCTETS), e = i % 2;
                float(&s)[4] = sums[0][i / 2], (&t)[4] = sums[1][i / 2];
                const float4 p = loaded[k / (2 * OCTETS)][i];
                s[e] += p.x, s[e + 2] += p.y, t[e] += p.z, t[e + 2] += p.w;
            }
        }
        return true;
    }

    /* Calls put(row of y, octet, e) for each sum that has a row, in half `h` of a strip. */
    template <class Put> DEVICE void for_rows(int h, Put put) {
        UNROLL
        for (int i = 0; i < 2 * OCTETS; i++)
            if (row(i / 2, i % 2) < n_rows) put(target(row(i / 2, i % 2)), i / 2, 2 * h + i % 2);
    }

    DEVICE void finish() {
        UNROLL
        for (int k = 0; k < 4; k++) {
            const int i = k / 2, h = k % 2, output = strip[i] * STRIP_ROWS + 8 * h + lane_id() / 4;
            const int column = first_output + output;
            if (output >= w.n_rows) continue;
            if (a.end == END_STORE) {
                const float bias = a.bias ? a.bias[column] : 0;
                for_rows(h, [&](int r, int octet, int e) {
                    row_of(a.y, r)[column] = fmaf(sums[i][octet][e], INPUT_UNIT, bias);
                });
            } else if (a.end == END_ADD) {
                /* Nobody else adds here. The atomic only spares the wait for a load. */
                for_rows(h, [&](int r, int octet, int e) {
                    atomicAdd(&row_of(a.y, r)[column], sums[i][octet][e] * INPUT_UNIT);
                });
            } else if (i == 0) {
                for_rows(h, [&](int r, int octet, int e) {
                    const float gate = sums[0][octet][e] * INPUT_UNIT;
                    row_of(a.gated, r)[column] =
                        pack_input(silu(gate) * (sums[1][octet][e] * INPUT_UNIT), 0);
                });
            }
        }
    }

    DEVICE bool is_spread() { return ROWS < 128 && gridDim.z > 1; }

    DEVICE routed_band find_band() {
        if (a.picks.order) {
            await_earlier_kernels();
            const bool is_there = a.step->n_rows && blockIdx.x < *a.picks.n_bands;
            return is_there ? a.picks.bands[blockIdx.x] : routed_band{};
        }
        const int first = blockIdx.x * ROWS;
        const int n_all =
            a.max_samples ? min(a.step->n_samples - a.first_sample, a.max_samples) : a.step->n_rows;
        return {0, first, n_all - first};
    }

    /* Returns whether this block has any. */
    DEVICE bool find_work() {
        const routed_band band = find_band();
        first_row = band.first, n_rows = band.n_rows;
        if (!stays(n_rows > 0)) return false;
        pair = warp_id() % 4, sharer = SHARERS == 2 ? warp_id() / 4 : 0;
        find_strips(band.expert);
        find_input();
        first_step = is_spread() ? blockIdx.z * a.split_steps : 0;
        end_step = is_spread() ? min(w.n_steps, first_step + a.split_steps) : w.n_steps;
        return true;
    }
};

template <int ROWS> DEVICE void matmul(const matmul_args &a) {
    tile<ROWS> t = {a};
    if (!t.find_work()) return;
    for_form(t.w.form, [&](auto known) { t.template walk<known.form>(); });
    if (!t.is_spread() || t.gather()) t.finish();
}

KERNEL(MATMUL_THREADS(16), 3) matmul_deep(const matmul_args a) {
    tile<16> t = {a};
    if (!t.find_work()) return;
    t.w.form == 8 ? t.walk<8, DEEP_STAGES>() : t.walk<FORM_FP8, DEEP_STAGES>();
    if (!t.is_spread() || t.gather()) t.finish();
}

KERNEL(MATMUL_THREADS(16)) matmul_16(const matmul_args a) { matmul<16>(a); }
KERNEL(MATMUL_THREADS(32)) matmul_32(const matmul_args a) { matmul<32>(a); }
KERNEL(MATMUL_THREADS(64)) matmul_64(const matmul_args a) { matmul<64>(a); }
KERNEL(MATMUL_THREADS(128)) matmul_128(const matmul_args a) { matmul<128>(a); }
