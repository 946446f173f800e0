#include "runtime/sample/edits.h"

#include "base/util.h"
#include "runtime/sample/repeats.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BANNING_BIAS (-100.0f)

struct edited_token {
    int32_t id, n_in_reply;
    float bias;
    bool in_prompt, ends_reply;
};

static int by_id(const void *a, const void *b) {
    return ((const struct edited_token *)a)->id - ((const struct edited_token *)b)->id;
}

/* Sorts the tokens, and makes one entry of those with the same id. */
static void merge_equal(struct edits *e) {
    qsort(e->tokens, (size_t)e->n_tokens, sizeof *e->tokens, by_id);
    int n = 0;
    for (const struct edited_token *t = e->tokens; t < e->tokens + e->n_tokens; t++) {
        if (n == 0 || e->tokens[n - 1].id != t->id) {
            e->tokens[n++] = *t;
            continue;
        }
        e->tokens[n - 1].bias += t->bias;
        e->tokens[n - 1].in_prompt |= t->in_prompt;
        e->tokens[n - 1].ends_reply |= t->ends_reply;
    }
    e->n_tokens = n;
}

static bool follows_reply(const struct edits *e) {
    return e->presence != 0 || e->frequency != 0 || e->repetition != 1;
}

bool edits_init(struct edits *e, struct arena *arena, const struct edits_setup *setup,
                struct pawl_error *err) {
    const struct pawl_request_options *request = setup->request;
    *e = (struct edits){.presence = setup->sampling->presence_penalty,
                        .frequency = setup->sampling->frequency_penalty,
                        .repetition = setup->sampling->repetition_penalty,
                        .vocab_size = setup->vocab_size,
                        .n_noted = (int)request->prompt->n_ids};
    e->first_may_end = e->n_noted + setup->sampling->min_tokens;
    const int n_end_tokens = setup->sampling->min_tokens ? setup->n_end_tokens : 0;
    const size_t n_prompt = e->repetition != 1 ? request->prompt->n_ids : 0;
    const size_t n_reply = follows_reply(e) ? (size_t)setup->max_reply_tokens : 0;
    e->tokens =
        arena_array(arena, n_prompt + n_reply + request->n_logit_bias + (size_t)n_end_tokens,
                    sizeof *e->tokens, err);
    if (!e->tokens) return false;

    for (size_t i = 0; i < n_prompt; i++)
        e->tokens[e->n_tokens++] =
            (struct edited_token){.id = request->prompt->ids[i], .in_prompt = true};
    for (size_t i = 0; i < request->n_logit_bias; i++) {
        const struct pawl_bias *b = &request->logit_bias[i];
        e->tokens[e->n_tokens++] = (struct edited_token){
            .id = b->token, .bias = b->bias <= BANNING_BIAS ? -INFINITY : b->bias};
    }
    for (int i = 0; i < n_end_tokens; i++)
        e->tokens[e->n_tokens++] =
            (struct edited_token){.id = setup->end_tokens[i], .ends_reply = true};
    merge_equal(e);
    if (!repeats_wanted(setup->sampling)) return true;

    const struct repeats_setup repeats = {setup->sampling, request, setup->tokenizer,
                                          setup->max_reply_tokens, setup->vocab_size};
    e->repeats = repeats_create(arena, &repeats, err);
    return e->repeats != NULL;
}

void edits_add(struct edits *e, const int32_t *tokens, int n_tokens) {
    assert(n_tokens == e->n_noted + 1);
    e->n_noted = n_tokens;
    if (e->repeats) repeats_add(e->repeats, tokens, n_tokens);
    if (!follows_reply(e)) return;
    const int32_t token = tokens[n_tokens - 1];
    int i = 0;
    while (i < e->n_tokens && e->tokens[i].id < token) i++;
    if (i == e->n_tokens || e->tokens[i].id != token) {
        memmove(e->tokens + i + 1, e->tokens + i, (size_t)(e->n_tokens++ - i) * sizeof *e->tokens);
        e->tokens[i] = (struct edited_token){.id = token};
    }
    e->tokens[i].n_in_reply++;
}

/* Sorts the drafts, and puts INT32_MAX after them. */
static void sort_drafts(int32_t *sorted, const int32_t *drafts, int n_drafts) {
    for (int i = 0; i < n_drafts; i++) {
        int at = i;
        for (; at > 0 && sorted[at - 1] > drafts[i]; at--) sorted[at] = sorted[at - 1];
        sorted[at] = drafts[i];
    }
    sorted[n_drafts] = INT32_MAX;
}

static struct batch_edit edit_of(const struct edits *e, const struct edited_token *t,
                                 int position) {
    struct batch_edit edit = {t->id, t->in_prompt || t->n_in_reply ? e->repetition : 1, t->bias};
    if (t->n_in_reply) edit.add -= e->presence + e->frequency * (float)t->n_in_reply;
    if (t->ends_reply && position < e->first_may_end) edit.add = -INFINITY;
    return edit;
}

static int by_token(const void *a, const void *b) {
    return ((const struct batch_edit *)a)->token - ((const struct batch_edit *)b)->token;
}

/* `out` starts with n_sorted edits in order of id. Returns how many it then has. */
static int add_repeats(struct repeats *repeats, struct batch_edit *out, int n_sorted,
                       const int32_t *tokens, int n_tokens) {
    int n = n_sorted, n_found;
    const struct repeat *found = repeats_find(repeats, &n_found, tokens, n_tokens);
    for (int i = 0; i < n_found; i++) {
        const struct batch_edit edit = {found[i].token, 1, -found[i].penalty};
        struct batch_edit *same = bsearch(&edit, out, (size_t)n_sorted, sizeof *out, by_token);
        if (same)
            same->add += edit.add;
        else
            out[n++] = edit;
    }
    return n;
}

int edits_write(const struct edits *e, struct batch_edit *out, const int32_t *tokens,
                int n_tokens) {
    assert(n_tokens >= e->n_noted && n_tokens <= e->n_noted + EDITS_MAX_DRAFTS);
    int32_t drafts[EDITS_MAX_DRAFTS + 1] = {0};
    sort_drafts(drafts, tokens + e->n_noted, follows_reply(e) ? n_tokens - e->n_noted : 0);

    int n = 0;
    for (int i = 0, d = 0; i < e->n_tokens || drafts[d] != INT32_MAX;) {
        struct edited_token t = {.id = drafts[d]};
        if (i < e->n_tokens && e->tokens[i].id <= t.id) t = e->tokens[i++];
        for (; drafts[d] == t.id; d++) t.n_in_reply++;
        const struct batch_edit edit = edit_of(e, &t, n_tokens);
        if (edit.penalty != 1 || edit.add != 0) out[n++] = edit;
    }
    return e->repeats ? add_repeats(e->repeats, out, n, tokens, n_tokens) : n;
}

int edits_most(const struct edits *e) {
    int n = e->n_tokens + (follows_reply(e) ? EDITS_MAX_DRAFTS : 0);
    if (e->repeats) n += repeats_most(e->repeats, EDITS_MAX_DRAFTS);
    return min_int(n, e->vocab_size);
}
