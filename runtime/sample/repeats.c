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

    /* The noted tokens that have been in a window, chained to their earlier copies. A link is a
     * position plus 1, or 0 for none. */
    int32_t *latest;   /* by token */
    int32_t *previous; /* by position */
    int n_distinct;

    /* Scratch for repeats_find. */
    int32_t *lengths; /* of the ending's copies, by shift */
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

/* The position after the last token in which a breaker ends, if that is in DRY's window. */
static int find_unbroken(const struct repeats *r, const int32_t *tokens, int n_tokens) {
    for (int at = n_tokens - 1; at >= max_int(r->n_noted, n_tokens - r->dry_window); at--)
        if (breakers_end_in(&r->breakers, tokens, at)) return at + 1;
    return r->unbroken_from;
}

void repeats_add(struct repeats *r, const int32_t *tokens, int n_tokens) {
    r->unbroken_from = find_unbroken(r, tokens, n_tokens);
    for (int at = max_int(r->n_noted, n_tokens - widest_window(r)); at < n_tokens; at++) {
        r->n_distinct += !r->latest[tokens[at]];
        r->previous[at] = r->latest[tokens[at]];
        r->latest[tokens[at]] = at + 1;
    }
    r->n_noted = n_tokens;
}

void repeats_rewind(struct repeats *r, const int32_t *tokens, int n_tokens) {
    for (int at = r->n_noted - 1; at >= n_tokens; at--) {
        r->latest[tokens[at]] = r->previous[at];
        r->n_distinct -= !r->previous[at];
    }
    r->n_noted = r->unbroken_from = 0; /* so that the whole window is searched */
    r->unbroken_from = find_unbroken(r, tokens, n_tokens);
    r->n_noted = n_tokens;
}

int repeats_most(const struct repeats *r, int n_drafts) {
    return min_int(r->n_distinct + n_drafts, widest_window(r));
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
    if (!ARENA_TAKE(arena, r->latest, setup->vocab_size, err) ||
        !ARENA_TAKE(arena, r->previous, max_length, err) ||
        !ARENA_TAKE(arena, r->lengths, widest_window(r), err) ||
        !ARENA_TAKE(arena, r->followers, most, err) || !ARENA_TAKE(arena, r->found, most, err) ||
        !ARENA_TAKE(arena, r->slots, r->n_slots, err) ||
        !breakers_init(&r->breakers, arena, setup->tokenizer, setup->request, err))
        return NULL;
    repeats_add(r, prompt->ids, (int)prompt->n_ids);
    return r;
}

/* ---- Finding ---- */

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

/* The text whose next token is to be penalised. */
struct ending {
    const int32_t *tokens;
    int n_tokens;
    int n_unbroken;            /* tokens since the last breaker */
    int dry_window, lz_window; /* what each penalty needs of the text */
};

/* Notes that the last `length` tokens also stand `shift` places earlier. */
static void note_copy(struct repeats *r, const struct ending *e, int shift, int length) {
    const int32_t token = e->tokens[e->n_tokens - shift];
    const int dry_length = min_int(length, min_int(e->dry_window - shift, e->n_unbroken));
    if (shift < e->dry_window && dry_length >= r->dry_allowed_length) {
        struct follower *f = follower_of(r, token);
        f->dry_length = max_int(f->dry_length, dry_length);
    }
    const int longest_gram = min_int(1 + min_int(length, e->lz_window - shift), LZ_LONGEST);
    for (int n = LZ_SHORTEST; n <= longest_gram; n++)
        follower_of(r, token)->lz_weight += n - LZ_SHORTEST + 1;
}

/* The last position before `at` that holds the same token, or -1. */
static int earlier_copy(const struct repeats *r, const int32_t *tokens, int at) {
    if (at < r->n_noted) return r->previous[at] - 1;
    for (int draft = at - 1; draft >= r->n_noted; draft--)
        if (tokens[draft] == tokens[at]) return draft;
    return r->latest[tokens[at]] - 1;
}

/* The Z algorithm, run backwards: inside the copy that reaches furthest back, a length is known
 * from the same place in the ending itself. It visits only the copies of the last token, and the
 * places that it looks up are among those. */
static void find_copies(struct repeats *r, const struct ending *e) {
    const int window = max_int(e->dry_window, e->lz_window), last = e->n_tokens - 1;
    int furthest = 0, reach = 0;
    for (int at = last; (at = earlier_copy(r, e->tokens, at)) > last - window;) {
        const int shift = last - at;
        int length = shift < reach ? min_int(r->lengths[shift - furthest], reach - shift) : 0;
        while (shift + length < window && e->tokens[at - length] == e->tokens[last - length])
            length++;
        if (shift + length > reach) furthest = shift, reach = shift + length;
        r->lengths[shift] = length;
        note_copy(r, e, shift, length);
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
    struct ending e = {.tokens = tokens,
                       .n_tokens = n_tokens,
                       .n_unbroken = n_tokens - find_unbroken(r, tokens, n_tokens),
                       .lz_window = min_int(r->lz_window, n_tokens)};
    if (e.n_unbroken >= r->dry_allowed_length) e.dry_window = min_int(r->dry_window, n_tokens);
    r->n_followers = 0;
    find_copies(r, &e);
    if (r->dry_allowed_length == 0) /* then even a copy of no tokens counts */
        for (int shift = 1; shift < e.dry_window; shift++) note_copy(r, &e, shift, 0);

    *n_found = 0;
    for (const struct follower *f = r->followers; f < r->followers + r->n_followers; f++) {
        const float penalty = penalty_of(r, f);
        if (penalty > 0) r->found[(*n_found)++] = (struct repeat){f->token, penalty};
        r->slots[f->slot] = 0;
    }
    return r->found;
}
