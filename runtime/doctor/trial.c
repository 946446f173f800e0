#include "runtime/doctor/trial.h"

#include "base/util.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* ---- Noting what a step showed ---- */

static double severity(const struct doctor_call *c) {
    return c->finding.error / c->finding.tolerance;
}

static void add_call(struct doctor_result *r, const struct doctor_call *call) {
    r->n_calls++;
    if (!probe_passed(&call->finding) && r->n_failed++ == 0) r->first_failed = *call;
    int i = 0;
    while (i < r->n_ops && strcmp(r->worst[i].finding.op, call->finding.op) != 0) i++;
    assert(i < DOCTOR_MAX_OPS);
    if (i == r->n_ops || severity(call) > severity(&r->worst[i])) r->worst[i] = *call;
    r->n_ops = max_int(r->n_ops, i + 1);
}

/* Each block starts with a norm, whose gain tells which block it is. */
static void enter_block(struct doctor_call *call, const struct model *m,
                        const struct vector *gain) {
    static const char *const mixers[] = {[MIXER_ATTENTION] = "attention",
                                         [MIXER_DELTA_NET] = "delta_net",
                                         [MIXER_MAMBA] = "mamba",
                                         [MIXER_SHORT_CONV] = "short convolution"};
    if (gain == m->final_norm) call->layer = -1, call->block = "head";
    for (int i = 0; i < m->n_layers; i++) {
        const struct layer *l = &m->layers[i];
        if (gain == l->ffn_norm) call->layer = i, call->block = "feed-forward";
        if (gain != l->mixer_norm) continue;
        call->layer = i;
        call->block = mixers[l->mixer];
    }
}

static void add_findings(struct doctor_result *r, const struct trial *t,
                         const struct probe_finding *first, int n_rows) {
    struct doctor_call call = {
        .weights = t->weights, .block = "embedding", .layer = -1, .n_rows = n_rows};
    for (const struct probe_finding *f = first; f; f = f->next) {
        if (f->gain) enter_block(&call, t->reference.model, f->gain);
        call.finding = *f;
        call.finding.gain = NULL, call.finding.next = NULL; /* the result outlives both */
        add_call(r, &call);
    }
}

/* ---- Making a step ---- */

static const struct batch_edit edits[] = {{1, 1.5f, 0}, {4, 1, 3}, {9, 1, -INFINITY}};

/* The last rows of a step are sampled, in these ways. The first two need no close agreement. */
enum { N_SURE_WAYS = 2 };
static const struct batch_sample ways[] = {
    {.given = -1, .n_top = 3},
    {.given = 7, .n_top = 0},
    {.given = -1, .n_top = -1, .temperature = 1, .top_p = 1},
    {.given = -1, .n_top = 0, .temperature = 0.7f, .top_k = 20, .top_p = 1},
    {.given = -1, .n_top = BATCH_MAX_TOP, .temperature = 1.3f, .top_p = 0.8f},
    {.given = -1, .n_top = -1, .temperature = 1, .top_p = 1, .min_p = 0.1f},
    {.given = -1, .n_top = -1, .temperature = 2, .top_p = 1, .top_n_sigma = 1},
    {.given = -1, .n_top = 1, .temperature = 0.5f, .top_p = 1, .n_edits = COUNT_OF(edits)},
};

static int write_samples(struct batch_sample *samples, int n_rows, bool draws) {
    const int n = min_int(n_rows, draws ? (int)COUNT_OF(ways) : N_SURE_WAYS);
    for (int i = 0; i < n; i++) {
        samples[i] = ways[i];
        samples[i].row = n_rows - n + i;
        samples[i].noise_key = random_at(1, (uint64_t)i);
    }
    return n;
}

/* `n_done` is how many rows each sequence has had. */
static bool run_step(struct doctor_result *result, const struct trial *t, const int *n_rows,
                     int *n_done, struct arena *memory, struct pawl_error *err) {
    const struct model *m = t->reference.model;
    const int n_blocks = min_int(t->device.be->pool.n_blocks, t->reference.be->pool.n_blocks);
    const size_t n_all = (size_t)n_rows[0] + (size_t)n_rows[1];
    int32_t *tokens = arena_array(memory, 2 * n_all + (size_t)n_blocks, sizeof *tokens, err);
    if (!tokens) return false;
    int32_t *positions = tokens + n_all, *blocks = positions + n_all;
    for (int i = 0; i < n_blocks; i++) blocks[i] = n_blocks - 1 - i;

    struct batch_seq seqs[TRIAL_SEQS];
    struct batch_sample samples[COUNT_OF(ways)];
    struct batch batch = {.n_blocks = n_blocks,
                          .tokens = tokens,
                          .positions = positions,
                          .seqs = seqs,
                          .blocks = blocks,
                          .samples = samples,
                          .edits = edits};
    for (int s = 0; s < TRIAL_SEQS && n_rows[s]; s++) {
        const int table_at = s * (n_blocks / TRIAL_SEQS);
        seqs[batch.n_seqs++] = (struct batch_seq){.first_row = batch.n_rows,
                                                  .n_rows = n_rows[s],
                                                  .position = n_done[s],
                                                  .state_at = table_at,
                                                  .pages_at = table_at + m->footprint.state_blocks};
        for (int i = 0; i < n_rows[s]; i++, batch.n_rows++) {
            const uint64_t bits = random_at((uint64_t)s, (uint64_t)n_done[s]);
            tokens[batch.n_rows] = (int32_t)(bits % (uint64_t)m->vocab_size);
            positions[batch.n_rows] = n_done[s]++;
        }
    }
    batch.n_samples = write_samples(samples, batch.n_rows, t->draws);

    const struct probe_finding *first = probe_step(t->device, t->reference, &batch, memory, err);
    add_findings(result, t, first, batch.n_rows);
    return first != NULL;
}

bool trial_run(struct doctor_result *result, const struct trial *t, struct pawl_error *err) {
    int n_done[TRIAL_SEQS] = {0};
    bool ok = true;
    for (int i = 0; i < t->n_steps && ok; i++) {
        struct arena memory = {0};
        ok = run_step(result, t, t->steps[i], n_done, &memory, err);
        arena_free(&memory);
    }
    return ok;
}
