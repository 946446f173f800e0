/* Gated DeltaNet, token by token, with its gated norm. For each row and head:
 *
 *   delta = beta * (v - decay * S^T k);  S = decay * S + k delta^T;  out = S^T q
 *
 * Shapes   S: f32 [n, n] for each head, with n = head_size a multiple of 64. It is stored as slabs
 *          of SLAB columns, [n / SLAB, n, SLAB]: columns never mix, and a slab fits the L1 cache.
 * Threads  A task is one head of one sequence; lanes are columns. Rows go through each slab in runs
 *          of RUN_ROWS. One pass over the slab updates it for a row, reads that row's output, and
 *          reads S^T k for the next row.
 * Bytes    Each state once in and once out, however many rows there are.
 * Order    One FMA for each key dimension, in order, for both products. The update is
 *          fma(k, delta, decay * S), in the fold as well. Where a run ends plays no part. */
#include "kernels/cpu/simd/runs.h"

enum { SLAB_VECTORS = 2 * HELD_TILES, SLAB = SLAB_VECTORS * LANES };

struct row {
    float key[BACKEND_MAX_HEAD], query[BACKEND_MAX_HEAD];
    float delta[BACKEND_MAX_HEAD], out[BACKEND_MAX_HEAD];
    const float *value;
    float decay, beta, padding[12];
};

struct scratch {
    float state[BACKEND_MAX_HEAD * BACKEND_MAX_HEAD]; /* as it goes on through the logged rows */
    struct row rows[RUN_ROWS];
};
_Static_assert(sizeof(struct scratch) <= KERNEL_SCRATCH_BYTES, "must fit");

struct delta_job {
    const struct cpu *cpu;
    const struct input *y;
    const struct tensor *qkv, *gates;
    const struct delta_net *d;
};

/* ---- One slab ---- */

KERNEL vfloat updated(vfloat state, vfloat decay, vfloat key, vfloat delta) {
    return vfma(key, delta, state * decay);
}

static void fold_slab(float *slab, const float *entry, int column, int n) {
    const vfloat decay = vsplat(entry[2 * n]);
    vfloat delta[SLAB_VECTORS];
    memcpy(delta, entry + n + column, sizeof delta);
    for (int i = 0; i < n; i++, slab += SLAB) {
        UNROLL
        for (int v = 0; v < SLAB_VECTORS; v++)
            vstore(slab + v * LANES,
                   updated(vload(slab + v * LANES), decay, vsplat(entry[i]), delta[v]));
    }
}

/* Takes a slab through a row. `recalled` is S^T k on entry, and that of `next` on return. */
KERNEL void step_slab(float *to, const float *from, vfloat recalled[SLAB_VECTORS], struct row *row,
                      const struct row *next, int column, int n) {
    const vfloat decay = vsplat(row->decay);
    vfloat delta[SLAB_VECTORS], out[SLAB_VECTORS];
    UNROLL
    for (int v = 0; v < SLAB_VECTORS; v++) {
        delta[v] = (vload(row->value + column + v * LANES) - decay * recalled[v]) * row->beta;
        vstore(row->delta + column + v * LANES, delta[v]);
        out[v] = recalled[v] = vzero();
    }
    for (int i = 0; i < n; i++, to += SLAB, from += SLAB) {
        const vfloat key = vsplat(row->key[i]), query = vsplat(row->query[i]);
        const vfloat next_key = next ? vsplat(next->key[i]) : vzero();
        UNROLL
        for (int v = 0; v < SLAB_VECTORS; v++) {
            const vfloat state = updated(vload(from + v * LANES), decay, key, delta[v]);
            vstore(to + v * LANES, state);
            out[v] = vfma(state, query, out[v]);
            if (next) recalled[v] = vfma(state, next_key, recalled[v]);
            if (!next) __builtin_prefetch(from + n * SLAB + v * LANES, 0, 2); /* the next slab */
        }
    }
    UNROLL
    for (int v = 0; v < SLAB_VECTORS; v++) vstore(row->out + column + v * LANES, out[v]);
}

static void advance_slab(float *to, const float *from, struct row *rows, int n_rows, int column,
                         int n) {
    vfloat recalled[SLAB_VECTORS];
    UNROLL
    for (int v = 0; v < SLAB_VECTORS; v++) recalled[v] = vzero();
    for (int i = 0; i < n; i++) {
        UNROLL
        for (int v = 0; v < SLAB_VECTORS; v++)
            recalled[v] =
                vfma(vload(from + i * SLAB + v * LANES), vsplat(rows[0].key[i]), recalled[v]);
    }
    for (int r = 0; r + 1 < n_rows; r++, from = to)
        step_slab(to, from, recalled, &rows[r], &rows[r + 1], column, n);
    step_slab(to, from, recalled, &rows[n_rows - 1], NULL, column, n);
}

/* ---- One head ---- */

static void scale_to(float *y, const float *x, int n, float length) {
    const float scale = length / sqrtf(sum_of_squares(x, n) + 1e-6f);
    for (int i = 0; i < n; i += LANES) vstore(y + i, vload(x + i) * scale);
}

static void prefetch_floats(const float *x, int n) {
    for (int i = 0; i < n; i += 16) __builtin_prefetch(x + i, 0, 2);
}

static const float *gate_of(const struct delta_job *job, int row, int head) {
    const struct delta_net *d = job->d;
    return plain_row(job->gates, row) + (2 * d->n_key_heads + d->n_heads + head) * d->head_size;
}

/* Rows lie far apart, so this also asks for what the row needs later. */
static void read_row(struct row *out, const struct delta_job *job, int row, int head) {
    const struct delta_net *d = job->d;
    const int n = d->head_size, key_head = delta_net_key_head(d, head);
    const float *qkv = plain_row(job->qkv, row);
    scale_to(out->query, qkv + key_head * n, n, 1 / sqrtf((float)n));
    scale_to(out->key, qkv + (d->n_key_heads + key_head) * n, n, 1);
    out->value = qkv + (2 * d->n_key_heads + head) * n;
    prefetch_floats(out->value, n);
    prefetch_floats(gate_of(job, row, head), n);

    const float *scalars = plain_row(job->gates, row) + 2 * (d->n_key_heads + d->n_heads) * n;
    const float step = scalars[d->n_heads + head] + d->decay_bias->values[head];
    out->beta = 1 / (1 + expf(-scalars[head]));
    out->decay = expf(d->decay_rate->values[head] * (step > 20 ? step : log1pf(expf(step))));
}

static void write_output(const struct delta_job *job, const float *out, int row, int head) {
    const struct delta_net *d = job->d;
    const int n = d->head_size, n_rows = job->cpu->host.be.batch->n_rows;
    const float *z = gate_of(job, row, head);
    const float scale = inverse_rms(out, n, d->eps);
    for (int column = 0; column < n; column += LAYOUT_BLOCK) {
        vfloat block[BLOCK_VECTORS];
        load_block(block, z + column);
        vsilu_each(block);
        UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++) {
            const int i = column + v * LANES;
            block[v] *= vload(out + i) * scale * vload(d->gain->values + i);
        }
        input_put(job->y, n_rows, row, head * n + column, block);
    }
}

static float *log_entry(const struct delta_job *job, const struct batch_seq *seq, int i, int head) {
    return host_piece(&job->cpu->host, &job->d->log, seq->log_at, i) +
           head * delta_net_log_floats(job->d->head_size);
}

static void write_entry(float *entry, const struct row *row, int n) {
    memcpy(entry, row->key, (size_t)n * sizeof *entry);
    memcpy(entry + n, row->delta, (size_t)n * sizeof *entry);
    entry[2 * n] = row->decay;
}

static void head_task(const void *arg, int task, int thread) {
    const struct delta_job *job = arg;
    const struct host_backend *host = &job->cpu->host;
    const struct batch_seq *seq = &host->be.batch->seqs[task / job->d->n_heads];
    const int head = task % job->d->n_heads, n = job->d->head_size;
    struct scratch *s = cpu_scratch(job->cpu, thread);

    struct runs r = runs_start(host, seq, &job->d->heads, head, n * n, s->state);
    for (int column = 0; column < n; column += SLAB)
        for (int i = 0; i < seq->n_fold; i++)
            fold_slab(r.to + column * n, log_entry(job, seq, i, head), column, n);
    while (runs_next(&r)) {
        const int first = seq->first_row + r.first, n_rows = r.end - r.first;
        for (int i = 0; i < n_rows; i++) read_row(&s->rows[i], job, first + i, head);
        for (int column = 0; column < n; column += SLAB)
            advance_slab(r.to + column * n, r.from + column * n, s->rows, n_rows, column, n);
        for (int i = 0; i < n_rows; i++) {
            write_output(job, s->rows[i].out, first + i, head);
            if (r.first_logged >= 0)
                write_entry(log_entry(job, seq, r.first_logged + i, head), &s->rows[i], n);
        }
    }
}

void ISA(delta_net)(struct backend *be, struct tensor *y, const struct tensor *qkv,
                    const struct tensor *gates, const struct delta_net *d) {
    const struct delta_job job = {(struct cpu *)be, y->data, qkv, gates, d};
    threads_run(job.cpu->threads, head_task, &job, be->batch->n_seqs * d->n_heads);
}
