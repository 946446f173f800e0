/* The causal convolution: with SiLU before a recurrent block, or between gates as a block itself.
 *
 * Shapes   x, y: f32 [T, C], where C is a multiple of 32. The window: f32 [n_taps - 1, C].
 * Threads  A task is TASK_CHANNELS channels of one sequence; lanes are channels.
 * Bytes    8*T*C, and each sequence's window once in and once out.
 * Order    One FMA for each tap, oldest input first, starting from the bias. */
#include "kernels/cpu/simd/kernels.h"

enum { TASK_CHANNELS = 1024 };

struct conv_job {
    const struct cpu *cpu;
    struct tensor *y;
    const struct tensor *x;
    const struct conv *c;
    int tasks_per_seq;
};

/* A task's share of the channels. Its inputs are numbered from the first new row: the negative
 * ones come from `before`, a copy of the window after the fold. */
struct strip {
    const struct conv_job *job;
    const struct batch_seq *seq;
    int first, n_channels, n_kept;
    float (*before)[TASK_CHANNELS];
    float (*gated)[TASK_CHANNELS]; /* B * u, of as many rows as there can be taps */
};

static const float *x_at(const struct strip *s, int i) {
    return plain_row(s->job->x, s->seq->first_row + i) + s->job->c->first_column + s->first;
}

static const float *input_at(const struct strip *s, int i) {
    if (i < 0) return s->before[s->n_kept + i];
    if (!s->job->c->gated) return x_at(s, i);
    const float *b = x_at(s, i), *u = b + 2 * s->job->c->n_channels;
    float *product = s->gated[i % BACKEND_MAX_TAPS];
    for (int j = 0; j < s->n_channels; j += LANES) vstore(product + j, vload(b + j) * vload(u + j));
    return product;
}

static float *window_row(const struct strip *s, int32_t table_at, int j) {
    const struct conv *c = s->job->c;
    return host_piece(&s->job->cpu->host, &c->window, table_at, 0) + j * c->n_channels + s->first;
}

static float *log_row(const struct strip *s, int i) {
    return host_piece(&s->job->cpu->host, &s->job->c->log, s->seq->log_at, i) + s->first;
}

static void copy(const struct strip *s, float *to, const float *from) {
    memcpy(to, from, (size_t)s->n_channels * sizeof *to);
}

static void fold(const struct strip *s) {
    for (int j = 0; j < s->n_kept; j++) {
        const int logged = s->seq->n_fold - s->n_kept + j;
        if (logged >= 0)
            copy(s, s->before[j], log_row(s, logged));
        else if (s->seq->position == s->seq->n_fold)
            memset(s->before[j], 0, sizeof s->before[j]);
        else
            copy(s, s->before[j], window_row(s, s->seq->state_at, s->n_kept + logged));
    }
}

static void store_window(const struct strip *s, int32_t table_at, int n_rows) {
    for (int j = 0; j < s->n_kept; j++)
        copy(s, window_row(s, table_at, j), input_at(s, n_rows - s->n_kept + j));
}

static void convolve_row(const struct strip *s, int row) {
    const struct conv *c = s->job->c;
    const float *inputs[BACKEND_MAX_TAPS], *taps = c->taps->values + s->first;
    const int n_taps = c->n_taps, stride = c->n_channels, n_channels = s->n_channels;
    for (int j = 0; j < n_taps; j++) inputs[j] = input_at(s, row - s->n_kept + j);
    const float *bias = c->bias ? c->bias->values + s->first : NULL;
    const float *gate = c->gated ? x_at(s, row) + stride : NULL;
    const int t = s->seq->first_row + row, n_rows = s->job->cpu->host.be.batch->n_rows;
    float *y = gate ? NULL : plain_row(s->job->y, t) + s->first;
    for (int first = 0; first < n_channels; first += LAYOUT_BLOCK) {
        vfloat sum[BLOCK_VECTORS] = {0};
        if (bias) load_block(sum, bias + first);
        UNROLL
        for (int k = 0; k < BACKEND_MAX_TAPS * BLOCK_VECTORS; k++) {
            const int j = k / BLOCK_VECTORS, v = k % BLOCK_VECTORS, i = first + v * LANES;
            if (j < n_taps)
                sum[v] = vfma(vload(taps + j * stride + i), vload(inputs[j] + i), sum[v]);
        }
        if (gate) {
            UNROLL
            for (int v = 0; v < BLOCK_VECTORS; v++) sum[v] *= vload(gate + first + v * LANES);
            input_put(s->job->y->data, n_rows, t, s->first + first, sum);
            continue;
        }
        vsilu_each(sum);
        UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++) vstore(y + first + v * LANES, sum[v]);
    }
}

static void conv_task(const void *arg, int task, int thread) {
    const struct conv_job *job = arg;
    const struct batch *batch = job->cpu->host.be.batch;
    const struct batch_seq *seq = &batch->seqs[task / job->tasks_per_seq];
    const int first = task % job->tasks_per_seq * TASK_CHANNELS;
    float(*scratch)[TASK_CHANNELS] = cpu_scratch(job->cpu, thread);
    const struct strip s = {
        .job = job,
        .seq = seq,
        .first = first,
        .n_channels = min_int(TASK_CHANNELS, job->c->n_channels - first),
        .n_kept = job->c->n_taps - 1,
        .before = scratch,
        .gated = scratch + BACKEND_MAX_TAPS,
    };
    fold(&s);
    for (int row = 0; row < seq->n_rows; row++) convolve_row(&s, row);

    const int n_advanced = seq->n_rows - seq->n_logged;
    store_window(&s, seq->state_at, n_advanced);
    for (int i = seq->first_store; i < seq->first_store + seq->n_stores; i++)
        store_window(&s, batch->stores[i].state_at, batch->stores[i].n_rows);
    for (int i = 0; i < seq->n_logged; i++) copy(&s, log_row(&s, i), input_at(&s, n_advanced + i));
}

void ISA(conv)(struct backend *be, struct tensor *y, const struct tensor *x, const struct conv *c) {
    const struct conv_job job = {(struct cpu *)be, y, x, c, ceil_div(c->n_channels, TASK_CHANNELS)};
    threads_run(job.cpu->threads, conv_task, &job, be->batch->n_seqs * job.tasks_per_seq);
}
