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

struct ban {
    int32_t position, token;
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
    e->bans = arena_array(arena, EDITS_MAX_BANS, sizeof *e->bans, err);
    if (!e->tokens || !e->bans) return false;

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

static struct edited_token *find_token(const struct edits *e, int32_t id) {
    const struct edited_token key = {.id = id};
    return bsearch(&key, e->tokens, (size_t)e->n_tokens, sizeof key, by_id);
}

void edits_rewind(struct edits *e, const int32_t *tokens, int n_tokens) {
    assert(n_tokens <= e->n_noted);
    if (e->repeats) repeats_rewind(e->repeats, tokens, n_tokens);
    for (int at = n_tokens; at < e->n_noted && follows_reply(e); at++)
        find_token(e, tokens[at])->n_in_reply--;
    e->n_noted = n_tokens;

    int n_kept = 0;
    for (const struct edited_token *t = e->tokens; t < e->tokens + e->n_tokens; t++)
        if (t->n_in_reply || t->bias != 0 || t->in_prompt || t->ends_reply)
            e->tokens[n_kept++] = *t;
    e->n_tokens = n_kept;
    while (e->n_bans && e->bans[e->n_bans - 1].position > n_tokens) e->n_bans--;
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

/* The index of the first ban at `position`, which is not before n_noted. */
static int first_ban_at(const struct edits *e, int position) {
    int i = e->n_bans;
    while (i > 0 && e->bans[i - 1].position == position) i--;
    return i;
}

static bool settings_ban(const struct edits *e, const struct edited_token *t) {
    return t && edit_of(e, t, e->n_noted).add == -INFINITY;
}

bool edits_ban(struct edits *e, int32_t token, struct pawl_error *err) {
    const int first = first_ban_at(e, e->n_noted);
    if (settings_ban(e, find_token(e, token))) return true;
    for (int i = first; i < e->n_bans; i++)
        if (e->bans[i].token == token) return true;
    if (e->n_bans == EDITS_MAX_BANS)
        return error_set(err, PAWL_BAD_INPUT, "rewinds may ban at most %d tokens in one reply",
                         EDITS_MAX_BANS);
    e->bans[e->n_bans++] = (struct ban){e->n_noted, token};

    int n_banned = e->n_bans - first;
    for (int i = 0; i < e->n_tokens; i++) n_banned += settings_ban(e, &e->tokens[i]);
    if (n_banned < e->vocab_size) return true;
    return error_set(err, PAWL_BAD_INPUT,
                     "a rewind has banned the last token that could come at position %d",
                     e->n_noted);
}

/* `out` starts with n edits in any order. Returns how many it then has. */
static int add_bans(const struct edits *e, struct batch_edit *out, int n, int position) {
    for (int i = first_ban_at(e, position); i < e->n_bans; i++) {
        int at = 0;
        while (at < n && out[at].token != e->bans[i].token) at++;
        out[at] = (struct batch_edit){e->bans[i].token, 1, -INFINITY};
        n += at == n;
    }
    return n;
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
    if (e->repeats) n = add_repeats(e->repeats, out, n, tokens, n_tokens);
    return add_bans(e, out, n, n_tokens);
}

int edits_most(const struct edits *e) {
    int n = e->n_tokens + (follows_reply(e) ? EDITS_MAX_DRAFTS : 0);
    if (e->repeats) n += repeats_most(e->repeats, EDITS_MAX_DRAFTS);
    return min_int(n + e->n_bans - first_ban_at(e, e->n_noted), e->vocab_size);
}
