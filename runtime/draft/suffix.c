#include "runtime/draft/suffix.h"

#include "base/util.h"

#include <string.h>

enum { LEAST_MATCH = 2, MOST_MATCH = 32, MOST_CANDIDATES = 32, MOST_HASHES = 1 << 15 };

bool suffix_init(struct suffix_index *x, struct arena *arena, int max_tokens,
                 struct pawl_error *err) {
    uint32_t n_hashes = 1;
    while (n_hashes < (uint32_t)min_int(max_tokens, MOST_HASHES)) n_hashes *= 2;
    *x = (struct suffix_index){.hash_mask = n_hashes - 1, .n_indexed = LEAST_MATCH};
    x->latest = arena_array(arena, n_hashes, sizeof *x->latest, err);
    x->earlier = arena_array(arena, (size_t)max_tokens, sizeof *x->earlier, err);
    return x->latest && x->earlier;
}

void suffix_clear(struct suffix_index *x) {
    if (x->latest) memset(x->latest, 0, (x->hash_mask + (size_t)1) * sizeof *x->latest);
    x->n_indexed = LEAST_MATCH;
}

/* The chain for the pair before `position`. */
static int32_t *chain_of(const struct suffix_index *x, const int32_t *tokens, int position) {
    const uint64_t pair = (uint64_t)tokens[position - 2] << 32 | (uint32_t)tokens[position - 1];
    return &x->latest[mix64(pair) & x->hash_mask];
}

static int match_length(const int32_t *tokens, int position, int end) {
    int n = 0;
    while (n < min_int(position, MOST_MATCH) && tokens[position - 1 - n] == tokens[end - 1 - n])
        n++;
    return n;
}

void suffix_extend(struct suffix_index *x, struct pawl_draft *d) {
    for (; x->n_indexed < d->n_tokens; x->n_indexed++) {
        int32_t *chain = chain_of(x, d->tokens, x->n_indexed);
        x->earlier[x->n_indexed] = *chain;
        *chain = x->n_indexed;
    }
    const int end = d->n_tokens + d->n_drafts;
    if (end < LEAST_MATCH) return;

    int best = 0, length = LEAST_MATCH - 1;
    int position = *chain_of(x, d->tokens, end);
    for (int i = 0; i < MOST_CANDIDATES && position; i++, position = x->earlier[position]) {
        const int n = match_length(d->tokens, position, end);
        if (n > length) best = position, length = n;
    }
    /* The copy may run on into its own drafts, as a short loop does. */
    for (; best && d->n_drafts < d->n_wanted; d->n_drafts++) {
        d->drafts[d->n_drafts] = d->tokens[best++];
        d->confidence[d->n_drafts] = 1 - 1.5f / ((float)length++ + 0.5f);
    }
}
