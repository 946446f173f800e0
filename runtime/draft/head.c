#include "runtime/draft/head.h"

#include "base/mem.h"
#include "kernels/noise.h"
#include "runtime/pass.h"
#include "runtime/sample/mask.h"

struct head_slot {
    bool is_pinned, is_stale;
    bool was_used; /* since the hand last passed */
};

static int32_t row_of(const struct draft_head *h, int32_t token) {
    if (token < h->n_fixed) return token;
    const int32_t slot = token < h->whole->n_rows ? h->token_slots[token - h->n_fixed] : -1;
    return slot < 0 ? -1 : h->n_fixed + slot;
}

int32_t head_token(const struct draft_head *h, int32_t row) {
    return noise_token(row, h->matrix->n_rows, h->slot_tokens, h->n_slots);
}

static int shard_of(const struct draft_head *h, int32_t token) {
    int shard = h->n_shards - 1;
    while (token < stretch_share(h->whole->n_rows, shard, h->n_shards).first) shard--;
    return shard;
}

/* The clock algorithm. At most half of a shard's slots are pinned, so it ends. */
static int take_slot(struct draft_head *h, int shard) {
    const int n_own = h->n_slots / h->n_shards;
    for (;;) {
        const int slot = shard * n_own + h->hands[shard];
        h->hands[shard] = (h->hands[shard] + 1) % n_own;
        if (!h->slots[slot].is_pinned && !h->slots[slot].was_used) return slot;
        h->slots[slot].was_used = false;
    }
}

static struct head_slot *seat(struct draft_head *h, int32_t token) {
    int32_t *slot = &h->token_slots[token - h->n_fixed];
    if (*slot >= 0) return &h->slots[*slot];
    *slot = take_slot(h, shard_of(h, token));
    h->token_slots[h->slot_tokens[*slot] - h->n_fixed] = -1;
    h->slot_tokens[*slot] = token;
    if (!h->slots[*slot].is_stale) h->stale[h->n_stale++] = *slot;
    h->slots[*slot].is_stale = true;
    return &h->slots[*slot];
}

void head_note(struct draft_head *h, const int32_t *tokens, int n_tokens) {
    for (int i = 0; i < n_tokens; i++)
        if (tokens[i] >= h->n_fixed && tokens[i] < h->whole->n_rows)
            seat(h, tokens[i])->was_used = true;
}

void head_copy_rows(struct backend *be, const void *head) {
    const struct draft_head *h = head;
    op_copy_weights(be, &h->matrix->segments[1], &h->whole->segments[0], h->whole->n_cols);
}

void head_refresh(struct draft_head *h, struct pass *p) {
    while (h->n_stale) {
        pass_begin(p);
        while (h->n_stale && pass_room(p)) {
            const int32_t slot = h->stale[--h->n_stale];
            h->slots[slot].is_stale = false;
            p->tokens[p->batch.n_rows] = h->slot_tokens[slot];
            p->positions[p->batch.n_rows++] = slot;
        }
        struct pawl_error reported_by_the_step;
        pass_run(p, head_copy_rows, h, &reported_by_the_step);
    }
}

static void adapt_mask(const struct draft_head *h, uint32_t *mask) {
    for (int i = 0; i < h->n_slots; i++) h->slot_bits[i] = mask_allows(mask, h->slot_tokens[i]);
    for (int i = 0; i < h->n_slots; i++) mask_set(mask, h->n_fixed + i, h->slot_bits[i]);
}

void head_adapt(const struct draft_head *h, struct pass *p) {
    p->batch.aliases = h->slot_tokens;
    p->batch.n_aliases = h->n_slots;
    for (struct batch_sample *s = p->samples; s < p->samples + p->batch.n_samples; s++) {
        struct batch_edit *edits = p->edits + s->first_edit;
        int n_kept = 0;
        for (int i = 0; i < s->n_edits; i++) {
            edits[n_kept] = edits[i];
            edits[n_kept].token = row_of(h, edits[i].token);
            n_kept += edits[n_kept].token >= 0;
        }
        s->n_edits = n_kept;
        if (s->given >= 0) s->given = row_of(h, s->given);
        if (s->n_mask_words) adapt_mask(h, p->masks + s->first_mask_word);
    }
}

static void pin_added_tokens(struct draft_head *h, const struct tokenizer *t) {
    const int n_own = h->n_slots / h->n_shards;
    int n_pinned[LINK_MAX_RANKS] = {0};
    for (int32_t id = h->n_fixed; id < h->whole->n_rows; id++) {
        const int slot = h->token_slots[id - h->n_fixed];
        int *n = &n_pinned[slot < 0 ? shard_of(h, id) : slot / n_own];
        if (*n == n_own / 2 || !tokenizer_is_added(t, id)) continue;
        seat(h, id)->is_pinned = true;
        ++*n;
    }
}

/* The slots start out with the rows that follow the fixed ones. */
static bool trim(struct draft_head *h, struct backend *be, const struct tokenizer *t,
                 struct pawl_error *err) {
    const int n_rest = h->whole->n_rows - h->n_fixed;
    const struct weight_source *whole = h->whole->segments[0].source;
    h->parts[0] = weights_slice(whole, 0, h->n_fixed, QUANT_Q4_K);
    h->parts[1] = weights_slice(whole, h->n_fixed, h->n_slots, QUANT_AS_STORED);
    const struct weight_source *sources[] = {&h->parts[0].source, &h->parts[1].source};
    if (!ARENA_TAKE(&h->memory, h->slot_tokens, h->n_slots, err) ||
        !ARENA_TAKE(&h->memory, h->slots, h->n_slots, err) ||
        !ARENA_TAKE(&h->memory, h->slot_bits, h->n_slots, err) ||
        !ARENA_TAKE(&h->memory, h->stale, h->n_slots, err) ||
        !ARENA_TAKE(&h->memory, h->token_slots, n_rest, err) ||
        !(h->matrix = backend_matrix(be, sources, 2, err)))
        return false;
    for (int i = 0; i < n_rest; i++) h->token_slots[i] = i < h->n_slots ? i : -1;
    for (int i = 0; i < h->n_slots; i++) h->slot_tokens[i] = h->n_fixed + i;
    pin_added_tokens(h, t);
    return true;
}

void head_destroy(struct draft_head *h) {
    if (!h) return;
    arena_free(&h->memory);
    mem_free(h);
}

struct draft_head *head_create(struct backend *be, struct model *m, const struct tokenizer *t,
                               int n_fixed, int n_shards, struct pawl_error *err) {
    struct draft_head *h = mem_alloc(sizeof *h, err);
    if (!h) return NULL;
    *h = (struct draft_head){.whole = m->head, .matrix = m->head, .n_fixed = m->head->n_rows};
    n_fixed = max_int(n_fixed, n_shards);
    const int n_slots = round_up(ceil_div(n_fixed, 8), n_shards);
    if (n_fixed + n_slots >= m->head->n_rows) return h;

    h->n_fixed = n_fixed;
    h->n_slots = n_slots;
    h->n_shards = n_shards;
    if (!trim(h, be, t, err)) {
        head_destroy(h);
        return NULL;
    }
    m->head = h->matrix;
    return h;
}
