/* What comes before and after the experts' matmuls: the choice, and the weighted sum. */
#include "kernels/cuda/device/keys.cuh"

DEVICE float exact_sigmoid(float x) { return 1 / (1 + expf(-x)); }

/* By a whole warp. Lane i owns the keys of experts i, i + 32, ... and ends up with pick i. */
DEVICE void route_row(const route_args &a, int row, unsigned *keys) {
    const picks &p = a.picks;
    const float *scores = row_of(a.scores, row);
    bool is_number = true;
    for (int e = lane_id(); e < p.n_experts; e += WARP) {
        const float key =
            a.sigmoid ? exact_sigmoid(scores[e]) + (a.bias ? a.bias[e] : 0) : scores[e];
        is_number &= key == key;
        keys[e] = max(key_of(key), 1u); /* 0 is for those already picked */
    }

    int mine = 0;
    UNROLL_BY(1)
    for (int k = 0; k < p.n_used; k++) {
        unsigned best = 0, expert = 0;
        for (int e = lane_id(); e < p.n_experts; e += WARP)
            if (keys[e] > best) best = keys[e], expert = e;
        const bool has_best = best == __reduce_max_sync(ALL_LANES, best);
        expert = ~__reduce_max_sync(ALL_LANES, has_best ? ~expert : 0);
        if (expert % WARP == lane_id()) keys[expert] = 0;
        if (k == lane_id()) mine = expert;
    }

    const bool has_pick = lane_id() < p.n_used;
    const float score = scores[mine], largest = __shfl_sync(ALL_LANES, score, 0);
    const float weight = a.sigmoid ? exact_sigmoid(score) : expf(score - largest);
    float sum = a.normalised ? (has_pick ? weight : 0) : a.sigmoid && lane_id() == 0;
    for (int e = lane_id(); e < p.n_experts && !a.normalised && !a.sigmoid; e += WARP)
        sum += expf(scores[e] - largest);
    const float factor = a.scale / (warp_sum(is_number ? sum : NAN) + 1e-20f);
    if (!has_pick) return;
    mine -= p.held.first;
    p.experts[row * p.n_used + lane_id()] = is_below(mine, p.held.n) ? mine : -1;
    p.weights[row * p.n_used + lane_id()] = weight * factor;
}

/* The sum over this lane and those before it. */
DEVICE int running_sum(int x) {
    UNROLL
    for (int reach = 1; reach < WARP; reach *= 2) {
        const int earlier = __shfl_up_sync(ALL_LANES, x, reach);
        if (lane_id() >= reach) x += earlier;
    }
    return x;
}

/* By a whole warp: cuts the experts' counts into bands, and turns them into their first places. */
DEVICE void cut_bands(const route_args &a, unsigned *places) {
    const picks &p = a.picks;
    int n_placed = 0, n_bands = 0;
    UNROLL_BY(1)
    for (int e = lane_id(); e < p.held.n + lane_id(); e += WARP) {
        const int n = e < p.held.n ? places[e] : 0, n_own = (n + a.band_rows - 1) / a.band_rows;
        const int end = n_placed + running_sum(n), end_band = n_bands + running_sum(n_own);
        if (e < p.held.n) places[e] = end - n;
        UNROLL_BY(1)
        for (int i = 0; i < n_own; i++)
            p.bands[end_band - n_own + i] = {e, end - n + i * a.band_rows,
                                             min(a.band_rows, n - i * a.band_rows)};
        n_placed = __shfl_sync(ALL_LANES, end, WARP - 1);
        n_bands = __shfl_sync(ALL_LANES, end_band, WARP - 1);
    }
    if (lane_id() == 0) *p.n_bands = n_bands;
}

/* Each row picks its experts, and the picks are sorted into bands of one expert each.
 *
 * Shapes   scores: f32 [T, E]. The rest is at struct picks.
 * Threads  A warp for each row. The last block to finish sorts all the picks, by counting.
 * Bytes    4 T E.
 * Order    The weights are summed by warp_sum. An expert's picks are in any order, which no result
 *          depends on. */
KERNEL(ROUTE_THREADS) route(const route_args a) {
    __shared__ unsigned keys[ROUTE_ROWS][BACKEND_MAX_EXPERTS];
    const picks &p = a.picks;
    const int n_rows = a.step->n_rows, row = blockIdx.x * ROUTE_ROWS + warp_id();
    if (!starts(blockIdx.x * ROUTE_ROWS < n_rows)) return;
    await_earlier_kernels();
    if (row < n_rows) route_row(a, row, keys[warp_id()]);
    if (!is_last_to_arrive(a.arrivals, (n_rows + ROUTE_ROWS - 1) / ROUTE_ROWS)) return;

    unsigned *places = keys[0];
    for (int e = threadIdx.x; e < p.held.n; e += ROUTE_THREADS) places[e] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < n_rows * p.n_used; i += ROUTE_THREADS)
        if (const int e = __ldcg(&p.experts[i]); e >= 0) atomicAdd(&places[e], 1);
    __syncthreads();
    if (warp_id() == 0) cut_bands(a, places);
    __syncthreads();
    for (int i = threadIdx.x; i < n_rows * p.n_used; i += ROUTE_THREADS)
        if (const int e = __ldcg(&p.experts[i]); e >= 0) p.order[atomicAdd(&places[e], 1)] = i;
}

/* y += the weighted sum of a row's experts.
 *
 * Shapes   outputs: f32 [T * n_used, D]. shared: f32 [T, D]. y: the same, or a matmul's input.
 * Threads  One for each four columns.
 * Bytes    4 T D for each pick, and 12 T D.
 * Order    One FMA for each pick, best first, and one for the shared expert; then y is added. */
KERNEL(ROW_THREADS) mix(const mix_args a) {
    const int row = blockIdx.x, quad = blockIdx.y * ROW_THREADS + threadIdx.x;
    if (!starts(row < a.step->n_rows && 4 * quad < a.width)) return;
    await_earlier_kernels();
    float4 sum = {};
    UNROLL_BY(4)
    for (int pick = row * a.picks.n_used; pick < (row + 1) * a.picks.n_used; pick++)
        if (a.picks.held.n == a.picks.n_experts || a.picks.experts[pick] >= 0)
            sum = add_weighted(sum, quad_at(row_of(a.outputs, pick), quad), a.picks.weights[pick]);
    if (a.shared.at)
        sum = add_weighted(sum, quad_at(row_of(a.shared, row), quad),
                           exact_sigmoid(row_of(a.scores, row)[a.picks.n_experts]));
    if (a.input.at) {
        reinterpret_cast<uint2 *>(row_of(a.input, row))[quad] =
            make_uint2(pack_input(sum.x, sum.y), pack_input(sum.z, sum.w));
        return;
    }
    float4 &y = reinterpret_cast<float4 *>(row_of(a.y, row))[quad];
    y = add_weighted(y, sum, 1);
}
