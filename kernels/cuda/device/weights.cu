/* The kernels that copy rows of packed weights: into activations, F16 or other packed weights. */
#include "kernels/cuda/device/unpack.cuh"

/* By a whole warp: calls put(row within the strip, column, F16 pair) for each pair of a step. */
template <class Put> DEVICE void unpack_step(const strips &w, int strip, int step, Put put) {
    for_form(w.form, [&](auto known) {
        unpacker<known.form> held = {};
        if (strips_n_seconds(&w))
            held.load_second(seconds_of(w, strip) + second_offset(known.form, w.scaling, step));
        held.load(records_of(w, strip) + (size_t)step * RECORD_BYTES(known.form), w);
        UNROLL
        for (int j = 0; j < 4; j++) {
            uint32_t pairs[4];
            held.fragment(pairs, j);
            UNROLL
            for (int r = 0; r < 4; r++)
                put(lane_id() / 4 + r % 2 * 8,
                    step * STEP_COLS + 16 * j + r / 2 * 8 + lane_id() % 4 * 2, pairs[r]);
        }
    });
}

/* y = the table's row for each token.
 *
 * Shapes   y: f32 [T, D]. table: packed [V, D].
 * Threads  A warp for each row and step. It unpacks the token's whole strip, and keeps one row.
 * Bytes    16 rows of the table for each token.
 * Order    The weights are rounded to F16, as in a matmul. */
KERNEL(ROW_THREADS) embed(const embed_args a) {
    const int row = blockIdx.x, step = blockIdx.y * ROW_WARPS + warp_id();
    if (!starts(row < a.step->n_rows && step < a.table.n_steps)) return;
    const int token = a.step->tokens[row] - a.first_token;
    await_earlier_kernels();
    if (!is_below(token, a.table.n_rows)) return;
    unpack_step(a.table, token / STRIP_ROWS, step, [&](int r, int column, uint32_t pair) {
        if (r == token % STRIP_ROWS && column < a.width)
            *reinterpret_cast<float2 *>(row_of(a.y, row) + column) = __half22float2(as_half2(pair));
    });
}

/* Packed weights as plain F16, for cuBLAS.
 *
 * Shapes   y: [16 * gridDim.x, K padded to whole steps].
 * Threads  A warp for each strip and step.
 * Bytes    The packed weights, and 2 for each weight.
 * Order    The values are those that a matmul multiplies by. */
KERNEL(ROW_THREADS) expand(const expand_args a) {
    const int step = blockIdx.y * ROW_WARPS + warp_id();
    if (!starts(step < a.w.n_steps)) return;
    await_earlier_kernels();
    unpack_step(a.w, a.first_strip + blockIdx.x, step, [&](int r, int column, uint32_t pair) {
        *reinterpret_cast<uint32_t *>(row_of(a.y, blockIdx.x * STRIP_ROWS + r) + column) = pair;
    });
}

/* In each plane or table of packed.h, rows g and g + 8 share n_words of 64 bits, and take turns in
 * them every `unit` bits. A lane moves one row's share of one word. */
DEVICE void move_row(uint8_t *to, int to_row, const uint8_t *from, int from_row, int n_words,
                     int unit) {
    if (lane_id() >= n_words) return;
    const uint64_t mask = unit == 1    ? 0x5555555555555555
                          : unit == 2  ? 0x3333333333333333
                          : unit == 4  ? 0x0f0f0f0f0f0f0f0f
                          : unit == 8  ? 0x00ff00ff00ff00ff
                          : unit == 16 ? 0x0000ffff0000ffff
                                       : 0x00000000ffffffff;
    const int to_shift = to_row / 8 * unit, from_shift = from_row / 8 * unit;
    const uint64_t bits =
        reinterpret_cast<const uint64_t *>(from)[from_row % 8 * n_words + lane_id()];
    uint64_t &word = reinterpret_cast<uint64_t *>(to)[to_row % 8 * n_words + lane_id()];
    word = (word & ~(mask << to_shift)) | (bits >> from_shift & mask) << to_shift;
}

/* Row `position` of one packed matrix becomes row `token` of another.
 *
 * Shapes   Both have the same layout and width.
 * Threads  A warp for each step and each of gridDim.y sets of strips. It takes its rows in turn, so
 *          one lane makes all the changes to a word.
 * Bytes    Two rows in and two out for each row.
 * Order    There are no sums. It writes weights, so no kernel may start before it has ended. */
KERNEL(WARP) copy_weights(const copy_args a) {
    await_earlier_kernels();
    const int form = a.to.form, bits = FORM_BITS(form), step = blockIdx.x;
    const layout_scaling scaling = a.to.scaling;
    UNROLL_BY(1)
    for (int t = 0; t < a.step->n_rows; t++) {
        const int to_row = a.step->positions[t] - a.first_position;
        const int from_row = a.step->tokens[t] - a.first_token;
        const int to_strip = to_row / STRIP_ROWS, from_strip = from_row / STRIP_ROWS;
        if (!is_below(to_row, a.to.n_rows) || !is_below(from_row, a.from.n_rows)) continue;
        if (to_strip % gridDim.y != blockIdx.y) continue;
        const auto move = [&](const uint8_t *to, const uint8_t *from, size_t at, int n, int unit) {
            move_row(const_cast<uint8_t *>(to) + at, to_row % STRIP_ROWS, from + at,
                     from_row % STRIP_ROWS, n, unit);
        };
        const uint8_t *to = records_of(a.to, to_strip), *from = records_of(a.from, from_strip);
        const size_t record = (size_t)step * RECORD_BYTES(form);
        UNROLL_BY(1)
        for (int plane = 0; plane < bits / 4; plane++)
            move(to, from, record + plane * PLANE_BYTES, 8, form < 8 ? 4 : 2 * bits);
        if (bits % 4) move(to, from, record + bits / 4 * PLANE_BYTES, 2 * (bits % 4), bits % 4);
        const bool has_f32 = scaling == SCALING_F32 || scaling == SCALING_FP8;
        if (HAS_TABLE(form))
            move(to, from, record + VALUE_BYTES(form), 1,
                 scaling == SCALING_NESTED || has_f32 ? 8 : 16);
        if (needs_second(form, scaling, step, 0))
            move(seconds_of(a.to, to_strip), seconds_of(a.from, from_strip),
                 second_offset(form, scaling, step), 1, has_f32 ? 32 : 16);
    }
}
