/* The recurrent ops. Each works on a copy of the state, and writes it out wherever it is due. */
#include "kernels/reference/ops.h"

#include <string.h>

/* Where the state after n_rows new rows is due: destination `i` of the sequence, which is a
 * snapshot or, last of all, the state itself. Returns the table's start, or -1 if not due. */
static int32_t due_at(const struct batch *batch, const struct batch_seq *seq, int i, int n_rows) {
    if (i == seq->n_stores) return n_rows == seq->n_rows - seq->n_logged ? seq->state_at : -1;
    const struct batch_store *store = &batch->stores[seq->first_store + i];
    return store->n_rows == n_rows ? store->state_at : -1;
}

/* The log row of new row `i`; negative if it is not logged. */
static int log_row(const struct batch_seq *seq, int i) { return i - (seq->n_rows - seq->n_logged); }

static bool starts_from_zero(const struct batch_seq *seq) { return seq->position == seq->n_fold; }

/* Writes a head's state wherever it is due after n_rows new rows. */
static void store_head(const struct host_backend *host, const struct pieces *heads,
                       const struct batch_seq *seq, int head, int n_rows, const float *state,
                       size_t n_bytes) {
    for (int s = 0; s <= seq->n_stores; s++) {
        const int32_t table_at = due_at(host->be.batch, seq, s, n_rows);
        if (table_at >= 0) memcpy(host_piece(host, heads, table_at, head), state, n_bytes);
    }
}

/* ---- The convolution ---- */

static void shift_in(float *window, int n_kept, float input) {
    memmove(window, window + 1, (size_t)(n_kept - 1) * sizeof *window);
    window[n_kept - 1] = input;
}

static void convolve_channel(const struct host_backend *host, struct tensor *y,
                             const struct tensor *x, const struct conv *c,
                             const struct batch_seq *seq, int channel) {
    const int n_kept = c->n_taps - 1, n = c->n_channels;
    float window[BACKEND_MAX_TAPS] = {0};
    for (int j = 0; j < n_kept && !starts_from_zero(seq); j++)
        window[j] = host_piece(host, &c->window, seq->state_at, 0)[j * n + channel];
    for (int i = 0; i < seq->n_fold; i++)
        shift_in(window, n_kept, host_piece(host, &c->log, seq->log_at, i)[channel]);

    for (int i = 0;; i++) {
        for (int s = 0; s <= seq->n_stores; s++) {
            const int32_t table_at = due_at(host->be.batch, seq, s, i);
            for (int j = 0; j < n_kept && table_at >= 0; j++)
                host_piece(host, &c->window, table_at, 0)[j * n + channel] = window[j];
        }
        if (i == seq->n_rows) break;

        const float *inputs = reference_row(x, seq->first_row + i) + c->first_column + channel;
        const float input = c->gated ? inputs[0] * inputs[2 * n] : inputs[0];
        double sum = (double)c->taps->values[n_kept * n + channel] * input;
        for (int j = 0; j < n_kept; j++)
            sum += (double)c->taps->values[j * n + channel] * window[j];
        if (c->bias) sum += c->bias->values[channel];
        reference_row(y, seq->first_row + i)[channel] =
            (float)(c->gated ? inputs[n] * sum : reference_silu(sum));
        shift_in(window, n_kept, input);
        if (log_row(seq, i) >= 0)
            host_piece(host, &c->log, seq->log_at, log_row(seq, i))[channel] = input;
    }
}

void reference_conv(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct conv *c) {
    for (int s = 0; s < be->batch->n_seqs; s++)
        for (int channel = 0; channel < c->n_channels; channel++)
            convolve_channel((struct host_backend *)be, y, x, c, &be->batch->seqs[s], channel);
}

/* ---- Gated DeltaNet ---- */

static void unit_length(float *y, const float *x, int n, double scale) {
    scale /= sqrt(reference_dot(x, x, n) + 1e-6);
    for (int i = 0; i < n; i++) y[i] = (float)(x[i] * scale);
}

/* (S^T x)[column] */
static double recall(const float *state, const float *x, int n, int column) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += (double)state[i * n + column] * x[i];
    return sum;
}

/* S = decay * S + key * delta^T, from one log entry. */
static void apply_entry(float *state, const float *entry, int n) {
    const float *key = entry, *delta = entry + n, decay = entry[2 * n];
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            state[i * n + j] =
                (float)((double)decay * state[i * n + j] + (double)key[i] * delta[j]);
}

/* Advances one head by one row, which leaves its log entry in `entry` and its output in y. */
static void delta_step(float *y, float *entry, float *state, const float *qkv, const float *gates,
                       const struct delta_net *d, int head) {
    const int n = d->head_size, key_head = delta_net_key_head(d, head);
    const float *value = qkv + (2 * d->n_key_heads + head) * n;
    const float *z = gates + (2 * d->n_key_heads + d->n_heads + head) * n;
    const float *scalars = gates + (2 * d->n_key_heads + 2 * d->n_heads) * n;
    const double beta = reference_sigmoid(scalars[head]);
    const double step = (double)scalars[d->n_heads + head] + d->decay_bias->values[head];
    const double decay = exp(d->decay_rate->values[head] * reference_softplus(step));

    float query[BACKEND_MAX_HEAD];
    unit_length(query, qkv + key_head * n, n, 1 / sqrt(n));
    unit_length(entry, qkv + (d->n_key_heads + key_head) * n, n, 1);
    for (int j = 0; j < n; j++)
        entry[n + j] = (float)(beta * (value[j] - decay * recall(state, entry, n, j)));
    entry[2 * n] = (float)decay;
    apply_entry(state, entry, n);

    for (int j = 0; j < n; j++) y[j] = (float)recall(state, query, n, j);
    reference_norm(y, y, d->gain->values, n, d->eps);
    for (int j = 0; j < n; j++) y[j] = (float)(y[j] * reference_silu(z[j]));
}

static void delta_head(struct reference *ref, struct tensor *y, const struct tensor *qkv,
                       const struct tensor *gates, const struct delta_net *d,
                       const struct batch_seq *seq, int head) {
    const struct host_backend *host = &ref->host;
    const int n = d->head_size, entry_at = head * delta_net_log_floats(n);
    const size_t state_bytes = (size_t)n * (size_t)n * sizeof(float);
    float *state = ref->head_state;
    memcpy(state, host_piece(host, &d->heads, seq->state_at, head), state_bytes);
    if (starts_from_zero(seq)) memset(state, 0, state_bytes);
    for (int i = 0; i < seq->n_fold; i++)
        apply_entry(state, host_piece(host, &d->log, seq->log_at, i) + entry_at, n);

    for (int i = 0;; i++) {
        store_head(host, &d->heads, seq, head, i, state, state_bytes);
        if (i == seq->n_rows) break;

        float unlogged[2 * BACKEND_MAX_HEAD + 1], *entry = unlogged;
        if (log_row(seq, i) >= 0)
            entry = host_piece(host, &d->log, seq->log_at, log_row(seq, i)) + entry_at;
        const int t = seq->first_row + i;
        delta_step(reference_row(y, t) + head * n, entry, state, reference_row(qkv, t),
                   reference_row(gates, t), d, head);
    }
}

void reference_delta_net(struct backend *be, struct tensor *y, const struct tensor *qkv,
                         const struct tensor *gates, const struct delta_net *d) {
    for (int s = 0; s < be->batch->n_seqs; s++)
        for (int head = 0; head < d->n_heads; head++)
            delta_head((struct reference *)be, y, qkv, gates, d, &be->batch->seqs[s], head);
}

/* ---- Mamba-2 ---- */

/* S = decay * S + (d v) B^T, from one log entry. */
static void apply_mamba_entry(float *state, const float *entry, const struct mamba *m) {
    const int n = m->state_size;
    const float *b = entry + m->head_size, decay = b[n];
    for (int p = 0; p < m->head_size; p++)
        for (int i = 0; i < n; i++)
            state[p * n + i] = (float)((double)decay * state[p * n + i] + (double)entry[p] * b[i]);
}

/* Advances one head by one row, which leaves its log entry in `entry` and its output in y. */
static void mamba_step(float *y, float *entry, float *state, const float *vbc, const float *gates,
                       const struct mamba *m, int head) {
    const int n = m->state_size, n_values = m->n_heads * m->head_size;
    const float *v = vbc + head * m->head_size, *z = gates + head * m->head_size;
    const float *b = vbc + n_values + head / (m->n_heads / m->n_groups) * n;
    const float *c = b + m->n_groups * n;
    const double step = reference_softplus((double)gates[n_values + mamba_channels(m) + head] +
                                           m->step_bias->values[head]);
    for (int p = 0; p < m->head_size; p++) entry[p] = (float)(step * v[p]);
    memcpy(entry + m->head_size, b, (size_t)n * sizeof *b);
    entry[m->head_size + n] = (float)exp(m->decay_rate->values[head] * step);
    apply_mamba_entry(state, entry, m);
    for (int p = 0; p < m->head_size; p++)
        y[p] = (float)((reference_dot(state + p * n, c, n) + (double)m->skip->values[head] * v[p]) *
                       reference_silu(z[p]));
}

static void mamba_head(struct reference *ref, struct tensor *y, const struct tensor *vbc,
                       const struct tensor *gates, const struct mamba *m,
                       const struct batch_seq *seq, int head) {
    const struct host_backend *host = &ref->host;
    const int entry_at = head * mamba_log_floats(m);
    const size_t state_bytes = (size_t)m->head_size * (size_t)m->state_size * sizeof(float);
    float *state = ref->head_state;
    memcpy(state, host_piece(host, &m->heads, seq->state_at, head), state_bytes);
    if (starts_from_zero(seq)) memset(state, 0, state_bytes);
    for (int i = 0; i < seq->n_fold; i++)
        apply_mamba_entry(state, host_piece(host, &m->log, seq->log_at, i) + entry_at, m);

    for (int i = 0;; i++) {
        store_head(host, &m->heads, seq, head, i, state, state_bytes);
        if (i == seq->n_rows) break;

        float unlogged[2 * BACKEND_MAX_HEAD + 1], *entry = unlogged;
        if (log_row(seq, i) >= 0)
            entry = host_piece(host, &m->log, seq->log_at, log_row(seq, i)) + entry_at;
        const int t = seq->first_row + i;
        mamba_step(reference_row(y, t) + head * m->head_size, entry, state, reference_row(vbc, t),
                   reference_row(gates, t), m, head);
    }
}

void reference_mamba(struct backend *be, struct tensor *y, const struct tensor *vbc,
                     const struct tensor *gates, const struct mamba *m) {
    for (int s = 0; s < be->batch->n_seqs; s++)
        for (int head = 0; head < m->n_heads; head++)
            mamba_head((struct reference *)be, y, vbc, gates, m, &be->batch->seqs[s], head);
    const int n = y->width / m->n_norm_groups;
    for (int t = 0; t < be->batch->n_rows && m->part; t++)
        reference_row(m->part, t)[m->part->width - 1] =
            (float)(reference_dot(reference_row(y, t), reference_row(y, t), n) / n + m->eps);
    for (int t = 0; t < be->batch->n_rows; t++)
        for (int i = 0; i < y->width; i += n)
            reference_norm(reference_row(y, t) + i, reference_row(y, t) + i, m->gain->values + i, n,
                           m->eps);
}
