/* Mamba-2, token by token, as at struct mamba. Its norm is a second pass, since it spans heads.
 *
 * Shapes   S: f32 [P, N] for each head, with P = head_size a multiple of 16 and N = state_size one
 *          of 32. It is stored as slabs of SLAB values, [P / SLAB, N, SLAB].
 * Threads  A task is one head of one sequence; lanes are values. HELD of a slab's N lines stay in
 *          registers while a run of RUN_ROWS rows passes by them.
 * Bytes    Each state once in and once out, however many rows there are.
 * Order    One FMA for each line, in order, starting from skip * v. The update is
 *          fma(B, d v, decay * S), in the fold as well. Where a run ends plays no part. */
#include "kernels/cpu/simd/runs.h"

enum { SLAB = BACKEND_MAMBA_HEAD_STEP, SLAB_VECTORS = SLAB / LANES, HELD = 8 / SLAB_VECTORS };
enum { AHEAD_FLOATS = 512 };

struct row {
    float written[BACKEND_MAX_HEAD], out[BACKEND_MAX_HEAD]; /* the former is d v */
    float b[BACKEND_MAX_HEAD], c[BACKEND_MAX_HEAD];
    float decay, padding[15];
};

struct scratch {
    float state[BACKEND_MAX_HEAD * BACKEND_MAX_HEAD]; /* as it goes on through the logged rows */
    struct row rows[RUN_ROWS];
};
_Static_assert(sizeof(struct scratch) <= KERNEL_SCRATCH_BYTES, "must fit");

struct mamba_job {
    const struct cpu *cpu;
    const struct tensor *vbc, *gates;
    const struct mamba *m;
};

/* ---- The state ---- */

KERNEL void advance_lines(vfloat state[HELD][SLAB_VECTORS], struct row *row, int line, int first) {
    const vfloat decay = vsplat(row->decay);
    UNROLL
    for (int v = 0; v < SLAB_VECTORS; v++) {
        const vfloat written = vload(row->written + first + v * LANES);
        vfloat out = vload(row->out + first + v * LANES);
        UNROLL
        for (int i = 0; i < HELD; i++) {
            state[i][v] = vfma(vsplat(row->b[line + i]), written, state[i][v] * decay);
            out = vfma(state[i][v], vsplat(row->c[line + i]), out);
        }
        vstore(row->out + first + v * LANES, out);
    }
}

static void advance(float *to, const float *from, struct row *rows, int n_rows,
                    const struct mamba *m) {
    const int head_size = m->head_size, n_lines = m->state_size;
    for (int first = 0; first < head_size; first += SLAB) {
        for (int line = 0; line < n_lines; line += HELD, to += HELD * SLAB, from += HELD * SLAB) {
            vfloat state[HELD][SLAB_VECTORS];
            UNROLL
            for (int i = 0; i < HELD * SLAB_VECTORS; i++) {
                state[i / SLAB_VECTORS][i % SLAB_VECTORS] = vload(from + i * LANES);
                if (i % SLAB_VECTORS == 0) __builtin_prefetch(from + i * LANES + AHEAD_FLOATS);
            }
            for (int r = 0; r < n_rows; r++) advance_lines(state, &rows[r], line, first);
            UNROLL
            for (int i = 0; i < HELD * SLAB_VECTORS; i++)
                vstore(to + i * LANES, state[i / SLAB_VECTORS][i % SLAB_VECTORS]);
        }
    }
}

/* ---- Rows ---- */

static void copy(float *to, const float *from, int n) { memcpy(to, from, (size_t)n * sizeof *to); }

static void read_row(struct row *out, const struct mamba_job *job, int row, int head) {
    const struct mamba *m = job->m;
    const int n = m->state_size, n_values = m->n_heads * m->head_size;
    const float *vbc = plain_row(job->vbc, row), *v = vbc + head * m->head_size;
    const float *b = vbc + n_values + head / (m->n_heads / m->n_groups) * n;
    copy(out->b, b, n);
    copy(out->c, b + m->n_groups * n, n);

    const float raw = plain_row(job->gates, row)[n_values + mamba_channels(m) + head] +
                      m->step_bias->values[head];
    const float step = raw > 20 ? raw : log1pf(expf(raw));
    out->decay = expf(m->decay_rate->values[head] * step);
    for (int i = 0; i < m->head_size; i += LANES) {
        vstore(out->written + i, vload(v + i) * step);
        vstore(out->out + i, vload(v + i) * m->skip->values[head]);
    }
}

static void write_output(const struct mamba_job *job, const float *out, int row, int head) {
    const int n = job->m->head_size;
    const float *gate = plain_row(job->gates, row) + head * n;
    float *y = plain_row(job->m->outputs, row) + head * n;
    for (int i = 0; i < n; i += LANES)
        vstore(y + i, vload(out + i) * (vload(gate + i) * vsigmoid(vload(gate + i))));
}

static float *log_entry(const struct mamba_job *job, const struct batch_seq *seq, int i, int head) {
    return host_piece(&job->cpu->host, &job->m->log, seq->log_at, i) +
           head * mamba_log_floats(job->m);
}

static void write_entry(float *entry, const struct row *row, const struct mamba *m) {
    copy(entry, row->written, m->head_size);
    copy(entry + m->head_size, row->b, m->state_size);
    entry[m->head_size + m->state_size] = row->decay;
}

/* A row whose output is of no interest. */
static void read_entry(struct row *row, const float *entry, const struct mamba *m) {
    copy(row->written, entry, m->head_size);
    copy(row->b, entry + m->head_size, m->state_size);
    row->decay = entry[m->head_size + m->state_size];
}

/* ---- One head ---- */

static void fold(float *state, struct row *rows, const struct mamba_job *job,
                 const struct batch_seq *seq, int head) {
    for (int done = 0; done < seq->n_fold; done += RUN_ROWS) {
        const int n = min_int(RUN_ROWS, seq->n_fold - done);
        for (int i = 0; i < n; i++)
            read_entry(&rows[i], log_entry(job, seq, done + i, head), job->m);
        advance(state, state, rows, n, job->m);
    }
}

static void head_task(const void *arg, int task, int thread) {
    const struct mamba_job *job = arg;
    const struct mamba *m = job->m;
    const struct host_backend *host = &job->cpu->host;
    const struct batch_seq *seq = &host->be.batch->seqs[task / m->n_heads];
    const int head = task % m->n_heads;
    struct scratch *s = cpu_scratch(job->cpu, thread);

    struct runs r = runs_start(host, seq, &m->heads, head, m->head_size * m->state_size, s->state);
    fold(r.to, s->rows, job, seq, head);
    while (runs_next(&r)) {
        const int first = seq->first_row + r.first, n_rows = r.end - r.first;
        for (int i = 0; i < n_rows; i++) read_row(&s->rows[i], job, first + i, head);
        advance(r.to, r.from, s->rows, n_rows, m);
        for (int i = 0; i < n_rows; i++) {
            write_output(job, s->rows[i].out, first + i, head);
            if (r.first_logged >= 0)
                write_entry(log_entry(job, seq, r.first_logged + i, head), &s->rows[i], m);
        }
    }
}

static void mean_square_task(const void *arg, int row, int thread) {
    const struct mamba *m = ((const struct mamba_job *)arg)->m;
    const float scale = inverse_rms(plain_row(m->outputs, row), m->outputs->width, m->eps);
    (void)thread;
    plain_row(m->part, row)[m->part->width - 1] = 1 / (scale * scale);
}

void ISA(mamba)(struct backend *be, struct tensor *y, const struct tensor *vbc,
                const struct tensor *gates, const struct mamba *m) {
    const struct mamba_job job = {(struct cpu *)be, vbc, gates, m};
    threads_run(job.cpu->threads, head_task, &job, be->batch->n_seqs * m->n_heads);
    ISA(rmsnorm_groups)(be, y, m->outputs, m->gain, m->eps, m->n_norm_groups);
    if (m->part) threads_run(job.cpu->threads, mean_square_task, &job, be->batch->n_rows);
}
