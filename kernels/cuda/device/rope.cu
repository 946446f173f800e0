/* What comes before attention: RoPE, the norms of queries and keys, and the cache write. */
#include "kernels/cuda/device/pages.cuh"

/* angles = cos(position * frequency), then the sines.
 *
 * Shapes   angles: f32 [T, 2F].
 * Threads  A warp for each row.
 * Bytes    8 T F.
 * Order    The product is rounded to a float, as it was in training. Its whole turns are then taken
 *          off in double precision. */
KERNEL(WARP) rope_angles(const angle_args a) {
    if (!starts(blockIdx.x < a.step->n_rows)) return;
    await_earlier_kernels();
    float *y = row_of(a.angles, blockIdx.x);
    for (int i = threadIdx.x; i < a.n_frequencies; i += WARP) {
        const float angle = (float)a.step->positions[blockIdx.x] * a.frequencies[i];
        const double turns = angle * 0.15915494309189535;
        sincospif(2 * (float)(turns - rint(turns)), &y[a.n_frequencies + i], &y[i]);
    }
}

/* By a whole warp: writes a group of values as the integers from number `at` of a tile, as
 * kv_type.h describes. */
DEVICE void cache_q8(uint8_t *tile, int at, float value, const heads &h) {
    static_assert(KV_GROUP == WARP);
    /* As integers, magnitudes keep their order, and infinity and NaN come last. */
    const float largest =
        __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(fabsf(value))));
    const __half scale =
        __float2half_rn(largest < INFINITY ? fminf(largest / 127, KV_MAX_SCALE) : NAN);
    const float inverse = __half2float(scale) > 0 ? 1 / __half2float(scale) : 0;
    tile[at] = 128 + __float2int_rn(fminf(fmaxf(value * inverse, -127), 127));
    if (lane_id() == 0) *reinterpret_cast<__half *>(tile + scale_offset(h, at)) = scale;
}

/* Norms and rotates queries in place, and writes keys and values to their pages.
 *
 * Shapes   qkv: f32 [T, heads], as at struct attention.
 * Threads  A warp for each row and head, which it holds as a warp_vector. A lane also loads the
 *          other end of each of its rotated pairs.
 * Bytes    Each head once in, and once out.
 * Order    That of warp_vector. */
KERNEL(ROW_THREADS) rope_and_cache(const rope_args a) {
    const heads &h = a.heads;
    const int row = blockIdx.x, head = blockIdx.y * ROW_WARPS + warp_id(), kv = head - h.n_heads;
    if (!starts(row < a.step->n_rows && kv < 2 * h.n_kv_heads)) return;
    const bool is_query = kv < 0, is_value = kv >= h.n_kv_heads;
    float *x =
        row_of(a.qkv, row) + min(head, h.n_heads) * h.query_stride + max(kv, 0) * h.head_size;

    const int position = a.step->positions[row], slot = position % KV_TILE;
    uint8_t *tile = nullptr;
    if (!is_query) {
        const int pages_at = a.step->seqs[a.step->row_seqs[row]].pages_at;
        const int block = a.step->blocks[pages_at + page_of(a.pool, position)];
        tile = keys_at(a.pool, h, a.kv_type, block, is_value ? kv - h.n_kv_heads : kv,
                       position / KV_TILE) +
               (is_value ? value_distance(a.pool, h, a.kv_type) : 0);
    }

    const int half = is_value ? 0 : a.n_rotary / 2;
    const auto partner = [&](int i) { return i < half ? i + half : i - half; };
    const float *gain = is_value ? nullptr : is_query ? a.q_gain : a.k_gain;
    warp_vector<> own, other, own_gain, other_gain, cos, sin;
    UNROLL
    for (int j = 0; j < own.HELD; j++) {
        const int i = j * WARP + lane_id();
        own_gain.at[j] = gain && i < h.head_size ? gain[i] : 1;
        other_gain.at[j] = gain && i < 2 * half ? gain[partner(i)] : 1;
    }
    await_earlier_kernels();

    own.load(x, h.head_size);
    UNROLL
    for (int j = 0; j < own.HELD; j++) {
        const int i = j * WARP + lane_id();
        const float *angle = row_of(a.angles, row) + min(i, partner(i));
        other.at[j] = i < 2 * half ? x[partner(i)] : 0;
        cos.at[j] = i < 2 * half ? angle[0] : 0;
        sin.at[j] = i < 2 * half ? angle[half] : 0;
    }
    const float scale = gain ? rsqrtf(own.sum_of_squares() / h.head_size + a.eps) : 1;
    __syncwarp(); /* lanes are about to overwrite what others have read */

    UNROLL
    for (int j = 0; j < own.HELD; j++) {
        if (j * WARP >= h.head_size) break;
        const int i = j * WARP + lane_id();
        float y = own.at[j] * scale * own_gain.at[j];
        const float turned = other.at[j] * scale * other_gain.at[j] * sin.at[j];
        if (i < 2 * half) y = fmaf(y, cos.at[j], i < half ? -turned : turned);
        if (is_query)
            x[i] = y;
        else if (a.kv_type == KV_Q8_0)
            cache_q8(tile, slot * h.head_size + i, y, h);
        else
            reinterpret_cast<uint16_t *>(tile)[slot * h.head_size + i] = pack_clamped(y, 0);
    }
}
