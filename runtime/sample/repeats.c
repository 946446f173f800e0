#include "runtime/sample/repeats.h"

#include "base/util.h"
#include "runtime/sample/breakers.h"

#include <math.h>

enum { LZ_WINDOW = 256, LZ_SHORTEST = 3, LZ_LONGEST = 5 };

/* As good as a ban, but it cannot overflow, nor leave no token to pick. */
#define MOST_PENALTY 1000.0

/* A token that followed an earlier copy of the text's ending. */
struct follower {
    int32_t token, slot;
    int32_t dry_length; /* of the longest such copy; -1 if none counts */
    int32_t lz_weight;
};

struct repeats {
    float dry_multiplier, dry_base, lz_penalty;
    int dry_allowed_length;
    int dry_window, lz_window; /* 0 for a penalty that is off */
    struct breakers breakers;

    int n_noted;
    int unbroken_from; /* no breaker ends in the noted tokens from here on, within the window */
    uint8_t *seen;     /* a bit for each token that has been in a window */
    int n_seen;

    /* Scratch for repeats_find. */
    int32_t *lengths;
    struct follower *followers;
    int n_followers;
    int32_t *slots; /* a hash table of 1 + an index into `followers`; all 0 between calls */
    size_t n_slots;
    struct repeat *found;
};

/* ---- Noting ---- */

static bool wants_dry(const struct pawl_sampling *s) {
    return s->dry_multiplier > 0 && s->dry_penalty_last_n != 0;
}

bool repeats_wanted(const struct pawl_sampling *s) { return wants_dry(s) || s->lz_penalty > 0; }

static int widest_window(const struct repeats *r) { return max_int(r->dry_window, r->lz_window); }

static void see(struct repeats *r, int32_t token) {
    r->n_seen += !(r->seen[token / 8] >> token % 8 & 1);
    r->seen[token / 8] |= 1 << token % 8;
}

/* The position after the last token in which a breaker ends, if that is in DRY's window. */
static int find_unbroken(const struct repeats *r, const int32_t *tokens, int n_tokens) {
    for (int at = n_tokens - 1; at >= max_int(r->n_noted, n_tokens - r->dry_window); at--)
        if (breakers_end_in(&r->breakers, tokens, at)) return at + 1;
    return r->unbroken_from;
}

void repeats_add(struct repeats *r, const int32_t *tokens, int n_tokens) {
    r->unbroken_from = find_unbroken(r, tokens, n_tokens);
    for (int at = max_int(r->n_noted, n_tokens - widest_window(r)); at < n_tokens; at++)
        see(r, tokens[at]);
    r->n_noted = n_tokens;
}

int repeats_most(const struct repeats *r, int n_drafts) {
    return min_int(r->n_seen + n_drafts, widest_window(r));
}

struct repeats *repeats_create(struct arena *arena, const struct repeats_setup *setup,
                               struct pawl_error *err) {
    const struct pawl_sampling *s = setup->sampling;
    const struct pawl_tokens *prompt = setup->request->prompt;
    const int max_length = (int)prompt->n_ids + setup->max_reply_tokens;
    struct repeats *r = arena_array(arena, 1, sizeof *r, err);
    if (!r) return NULL;
    *r = (struct repeats){.dry_multiplier = s->dry_multiplier,
                          .dry_base = s->dry_base,
                          .dry_allowed_length = s->dry_allowed_length,
                          .lz_penalty = s->lz_penalty,
                          .lz_window = s->lz_penalty > 0 ? LZ_WINDOW : 0};
    if (wants_dry(s))
        r->dry_window =
            s->dry_penalty_last_n < 0 ? max_length : min_int(s->dry_penalty_last_n, max_length);

    const size_t most = (size_t)min_int(widest_window(r), setup->vocab_size);
    for (r->n_slots = 1; r->n_slots < 2 * most;) r->n_slots *= 2;
#define TAKE(array, n) ((array) = arena_array(arena, (size_t)(n), sizeof *(array), err))
    if (!TAKE(r->seen, ceil_div(setup->vocab_size, 8)) || !TAKE(r->lengths, widest_window(r)) ||
        !TAKE(r->followers, most) || !TAKE(r->found, most) || !TAKE(r->slots, r->n_slots) ||
        !breakers_init(&r->breakers, arena, setup->tokenizer, setup->request, err))
        return NULL;
#undef TAKE
    repeats_add(r, prompt->ids, (int)prompt->n_ids);
    return r;
}

/* ---- Finding ---- */

/* Sets lengths[k], for 0 < k < n, to how many tokens before `end` - k equal those before `end`,
 * looking no further back than `end` - n. This is the Z algorithm, run backwards: inside the match
 * that reaches furthest, a length is known from the same place in the ending itself. */
static void match_ending(int32_t *lengths, const int32_t *end, int n) {
    int shift = 0, reach = 0;
    for (int k = 1; k < n; k++) {
        int length = k < reach ? min_int(lengths[k - shift], reach - k) : 0;
        while (k + length < n && end[-1 - k - length] == end[-1 - length]) length++;
        if (k + length > reach) shift = k, reach = k + length;
        lengths[k] = length;
    }
}

static struct follower *follower_of(struct repeats *r, int32_t token) {
    size_t slot = mix64((uint64_t)token) & (r->n_slots - 1);
    while (r->slots[slot] && r->followers[r->slots[slot] - 1].token != token)
        slot = (slot + 1) & (r->n_slots - 1);
    if (!r->slots[slot]) {
        r->followers[r->n_followers] = (struct follower){token, (int32_t)slot, .dry_length = -1};
        r->slots[slot] = ++r->n_followers;
    }
    return &r->followers[r->slots[slot] - 1];
}

static void gather_dry(struct repeats *r, const int32_t *end, int window, int n_unbroken) {
    for (int k = 1; k < window; k++) {
        const int length = min_int(r->lengths[k], min_int(window - k, n_unbroken));
        if (length < r->dry_allowed_length) continue;
        struct follower *f = follower_of(r, end[-k]);
        f->dry_length = max_int(f->dry_length, length);
    }
}

/* A repeated 3-gram weighs 1, a 4-gram 2 and a 5-gram 3. */
static void gather_lz(struct repeats *r, const int32_t *end, int window) {
    for (int k = 1; k < window; k++) {
        const int longest = min_int(1 + min_int(r->lengths[k], window - k), LZ_LONGEST);
        for (int n = LZ_SHORTEST; n <= longest; n++)
            follower_of(r, end[-k])->lz_weight += n - LZ_SHORTEST + 1;
    }
}

static float penalty_of(const struct repeats *r, const struct follower *f) {
    double penalty = (double)r->lz_penalty * f->lz_weight;
    if (f->dry_length >= 0 && !breakers_end_in(&r->breakers, &f->token, 0))
        penalty += r->dry_multiplier * pow(r->dry_base, f->dry_length - r->dry_allowed_length);
    return (float)fmin(penalty, MOST_PENALTY);
}

const struct repeat *repeats_find(struct repeats *r, int *n_found, const int32_t *tokens,
                                  int n_tokens) {
    const int32_t *end = tokens + n_tokens;
    const int n_unbroken = n_tokens - find_unbroken(r, tokens, n_tokens);
    const int for_dry = n_unbroken < r->dry_allowed_length ? 0 : min_int(r->dry_window, n_tokens);
    const int for_lz = min_int(r->lz_window, n_tokens);
    match_ending(r->lengths, end, max_int(for_dry, for_lz));
    r->n_followers = 0;
    gather_dry(r, end, for_dry, n_unbroken);
    gather_lz(r, end, for_lz);

    *n_found = 0;
    for (const struct follower *f = r->followers; f < r->followers + r->n_followers; f++) {
        const float penalty = penalty_of(r, f);
        if (penalty > 0) r->found[(*n_found)++] = (struct repeat){f->token, penalty};
        r->slots[f->slot] = 0;
    }
    return r->found;
}
