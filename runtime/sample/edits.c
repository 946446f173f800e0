#include "runtime/sample/edits.h"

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
                        .repetition = setup->sampling->repetition_penalty};
    const size_t n_prompt = e->repetition != 1 ? request->prompt->n_ids : 0;
    const size_t n_reply = follows_reply(e) ? (size_t)setup->max_reply_tokens : 0;
    e->tokens =
        arena_array(arena, n_prompt + n_reply + request->n_logit_bias + (size_t)setup->n_end_tokens,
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
    for (int i = 0; i < setup->n_end_tokens; i++)
        e->tokens[e->n_tokens++] =
            (struct edited_token){.id = setup->end_tokens[i], .ends_reply = true};
    merge_equal(e);
    return true;
}

void edits_add(struct edits *e, int32_t token) {
    if (!follows_reply(e)) return;
    int i = 0;
    while (i < e->n_tokens && e->tokens[i].id < token) i++;
    if (i == e->n_tokens || e->tokens[i].id != token) {
        memmove(e->tokens + i + 1, e->tokens + i, (size_t)(e->n_tokens++ - i) * sizeof *e->tokens);
        e->tokens[i] = (struct edited_token){.id = token};
    }
    e->tokens[i].n_in_reply++;
}

int edits_write(const struct edits *e, struct batch_edit *out, bool ban_end_tokens) {
    int n = 0;
    for (const struct edited_token *t = e->tokens; t < e->tokens + e->n_tokens; t++) {
        struct batch_edit edit = {t->id, t->in_prompt || t->n_in_reply ? e->repetition : 1,
                                  t->bias};
        if (t->n_in_reply) edit.add -= e->presence + e->frequency * (float)t->n_in_reply;
        if (t->ends_reply && ban_end_tokens) edit.add = -INFINITY;
        if (edit.penalty != 1 || edit.add != 0) out[n++] = edit;
    }
    return n;
}
