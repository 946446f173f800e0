#include "runtime/draft/network.h"

#include <math.h>

static const struct draft_source *source_of(const struct pass *p) { return &p->setup->draft; }

/* A head's row for a position takes the token after it. */
static int shift_of(const struct pass *p) { return source_of(p)->mtp != NULL; }

static int rows_behind(const struct pass *p, const struct pawl_request *r) {
    return (source_of(p)->mtp ? r->n_computed : r->n_tokens) - r->draft.n_followed;
}

/* The most rows that a sequence brings to the pass for its first draft: those of one step. */
static int most_tail_rows(const struct pass *p) {
    const int share = p->setup->backend->options.max_rows / p->setup->info.max_batch;
    return min_int(1 + PAWL_MAX_DRAFTS, share);
}

static void begin(struct pass *p) {
    const struct attention shape = model_attention(draft_source_network(source_of(p)));
    pass_begin(p);
    p->batch.sources = p->sources;
    p->batch.heads_per_kv = shape.n_heads / shape.n_kv_heads;
}

/* A failure of the device lasts, so the model's own pass will report it. */
static bool run(struct pass *p, forward_fn *of_head) {
    const struct draft_source *d = source_of(p);
    struct pawl_error ignored;
    if (!p->batch.n_rows) return false;
    return d->mtp ? pass_run(p, of_head, d->mtp, &ignored)
                  : pass_run(p, model_forward, d->model, &ignored);
}

static struct batch_seq *add_rows(struct pass *p, const struct pawl_request *r, int position,
                                  int n_rows, int first_source) {
    struct batch_seq *seq =
        pass_add_seq(p, r, r->tokens + position + shift_of(p), position, n_rows);
    const int vocab_size = draft_source_network(source_of(p))->vocab_size;
    for (int i = 0; i < n_rows; i++) {
        p->sources[seq->first_row + i] = first_source + i;
        if (p->tokens[seq->first_row + i] >= vocab_size) p->tokens[seq->first_row + i] = 0;
    }
    seq->state_at += p->setup->table.drafter_state_at;
    return seq;
}

static struct batch_seq *add_emitted(struct pass *p, struct pawl_request *r, int n_rows) {
    struct draft_sequence *s = &r->draft;
    struct batch_seq *seq = add_rows(p, r, s->n_followed, n_rows, s->model_row);
    s->n_followed += n_rows;
    s->model_row += n_rows;
    return seq;
}

/* ---- Following ---- */

/* One pass at most. The rows of the model's last pass fit, and a draft model that is far behind
 * takes several steps over it, as a prompt does. */
static void follow(void *pass, struct pawl_draft *const drafts[], int n_seqs) {
    struct pass *p = pass;
    begin(p);
    for (int i = 0; i < n_seqs; i++) {
        struct pawl_request *r = request_of_draft(drafts[i]);
        struct draft_sequence *s = &r->draft;
        const int n_known = min_int(r->n_computed + 1, r->n_tokens);
        head_note(source_of(p)->head, r->tokens + s->n_noted, n_known - s->n_noted);
        s->n_noted = n_known;

        const int n_behind = rows_behind(p, r), n_tail = drafts[i]->n_wanted ? 1 : 0;
        const bool can_wait = n_tail ? n_behind <= most_tail_rows(p) : !source_of(p)->mtp;
        const int n_rows = min_int(n_behind - n_tail, pass_room(p));
        if (!can_wait && n_rows > 0) add_emitted(p, r, n_rows);
    }
    run(p, mtp_cache);
}

void network_settle(struct pass *p, struct pawl_request *r, int n_positions) {
    while (r->draft.is_followed && r->draft.n_followed < n_positions) {
        begin(p);
        add_emitted(p, r, min_int(n_positions - r->draft.n_followed, pass_room(p)));
        run(p, mtp_cache);
    }
}

/* ---- Drafting ---- */

/* A draft model's recurrent state stays with the emitted tokens. Drafts advance a copy of it. */
static void store_spare_state(struct pass *p, const struct pawl_request *r, struct batch_seq *seq) {
    const struct sequence_table *table = &p->setup->table;
    const int n_blocks = table->log_at - table->spare_state_at;
    if (n_blocks)
        pass_add_store(p, seq, seq->n_rows, r->table.blocks + table->spare_state_at, n_blocks);
}

static bool add_first(struct pass *p, struct pawl_request *r) {
    const int n_behind = rows_behind(p, r);
    if (n_behind < 1 || n_behind > most_tail_rows(p)) return false;
    store_spare_state(p, r, add_emitted(p, r, n_behind));
    return true;
}

static void add_chained(struct pass *p, const struct pawl_request *r, int n_drafts) {
    const int position = r->n_tokens + n_drafts - 1 - shift_of(p);
    struct batch_seq *seq = add_rows(p, r, position, 1, r->draft.own_row);
    seq->state_at += p->setup->table.spare_state_at - p->setup->table.drafter_state_at;
}

/* Each call adds one draft. The sequences of a call all have as many so far. */
static bool propose(void *pass, struct pawl_draft *const drafts[], int n_seqs) {
    struct pass *p = pass;
    struct draft_head *head = source_of(p)->head;
    const int n_drafts = drafts[0]->n_drafts;
    head_refresh(head, p);
    begin(p);
    for (int i = 0; i < n_seqs; i++) {
        struct pawl_request *r = request_of_draft(drafts[i]);
        if (n_drafts) add_chained(p, r, n_drafts);
        const bool added = n_drafts || add_first(p, r);
        r->draft.own_row = added ? p->batch.n_rows - 1 : -1;
        if (added) pass_add_pick(p, r, r->draft.own_row, r->n_tokens + n_drafts)->n_top = 0;
    }
    head_adapt(head, p);
    if (!run(p, n_drafts ? mtp_chain : mtp_draft)) return false;

    const struct batch_result *result = p->batch.results;
    for (int i = 0; i < n_seqs; i++) {
        struct pawl_draft *d = drafts[i];
        if (request_of_draft(d)->draft.own_row < 0) continue;
        if (result->token >= 0) {
            d->drafts[d->n_drafts] = head_token(head, result->token);
            d->confidence[d->n_drafts++] = expf(result->logprob);
        }
        result++;
    }
    return true;
}

struct pawl_drafter network_drafter(struct pass *p) {
    return (struct pawl_drafter){
        .size = sizeof(struct pawl_drafter), .user = p, follow, .propose = propose};
}
