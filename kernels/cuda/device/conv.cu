/* The short convolution. struct batch_seq says what it does with logs and snapshots. */
#include "kernels/cuda/device/recurrent.cuh"

/* The causal convolution, with SiLU or between gates.
 *
 * Shapes   x, y: f32 [T, channels]. The window: [n_taps - 1, channels], oldest first.
 * Threads  threadIdx.x is a channel, and threadIdx.y takes every blockDim.y-th run of 16 rows of
 *          the sequence blockIdx.y. The first of them alone has the window, and it reads the old
 *          log before any writes the new.
 * Bytes    8 for each row and channel; the window once in and once out.
 * Order    One FMA for each tap, oldest first, starting from the bias. */
KERNEL(CONV_THREADS, 3) conv(const conv_args a) {
    constexpr int KEPT = CONV_MAX_TAPS - 1, RUN = 16;
    const int n = a.n_channels, channel = blockIdx.x * blockDim.x + threadIdx.x;
    if (!starts(blockIdx.y < a.step->n_seqs && channel < n)) return;
    const batch_seq seq = a.step->seqs[blockIdx.y];

    float before[KEPT] = {}, taps[CONV_MAX_TAPS] = {}; /* by age: before[0] is of new row -1 */
    float *window = piece(a, a.window, seq.state_at, 0) + channel;
    const float *sources[KEPT] = {};
    UNROLL
    for (int age = 0; age < a.n_taps && age < CONV_MAX_TAPS; age++)
        if (RUN * threadIdx.y < seq.n_rows) taps[age] = a.taps[(a.n_taps - 1 - age) * n + channel];
    UNROLL
    for (int age = 0; age < a.n_taps - 1 && age < KEPT; age++) {
        if (threadIdx.y) break;
        if (age < seq.n_fold)
            sources[age] = piece(a, a.log, seq.log_at, seq.n_fold - 1 - age) + channel;
        else if (!starts_from_zero(seq))
            sources[age] = window + (a.n_taps - 2 - age + seq.n_fold) * n;
        if (sources[age]) prefetch_to_l2(sources[age]);
    }
    const float bias = a.bias ? a.bias[channel] : 0;
    await_earlier_kernels();
    UNROLL
    for (int age = 0; age < KEPT; age++)
        if (sources[age]) before[age] = *sources[age];

    const auto input = [&](int i) {
        if (i < 0) return i == -1 ? before[0] : i == -2 ? before[1] : before[2];
        const float *x = row_of(a.x, seq.first_row + i) + channel;
        return x[0] * (a.gated.at ? x[2 * n] : 1);
    };
    UNROLL_BY(1)
    for (int first = RUN * threadIdx.y; first < seq.n_rows; first += RUN * blockDim.y) {
        float x[KEPT + RUN];
        UNROLL
        for (int i = -KEPT; i < RUN; i++)
            x[KEPT + i] = first + i < seq.n_rows ? input(first + i) : 0;
        UNROLL
        for (int i = 0; i < RUN; i++) {
            if (first + i >= seq.n_rows) break;
            float sum = bias;
            UNROLL
            for (int age = KEPT; age >= 0; age--)
                if (age < a.n_taps) sum = fmaf(taps[age], x[KEPT + i - age], sum);
            const int row = seq.first_row + first + i;
            if (a.gated.at)
                row_of(a.gated, row)[channel] = pack_input(row_of(a.x, row)[n + channel] * sum, 0);
            else
                row_of(a.y, row)[channel] = silu(sum);
        }
    }
    __syncthreads();
    for (int i = threadIdx.y; i < seq.n_logged; i += blockDim.y)
        piece(a, a.log, seq.log_at, i)[channel] = input(n_sure(seq) + i);
    if (threadIdx.y) return;

    const auto keep = [&](float *to, int n_rows) {
        UNROLL
        for (int age = 0; age < a.n_taps - 1 && age < KEPT; age++)
            to[(a.n_taps - 2 - age) * n] = input(n_rows - 1 - age);
    };
    keep(window, n_sure(seq));
    for (int s = 0; s < seq.n_stores; s++) {
        const batch_store store = a.step->stores[seq.first_store + s];
        keep(piece(a, a.window, store.state_at, 0) + channel, store.n_rows);
    }
}
