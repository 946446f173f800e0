/* masker.c: masks over a vocabulary.
 *
 * Between values few tokens fit, and a walk of the trie is short. Within a string nearly all may
 * fit. But nearly all are plain: a few whole characters, none of which can end the string. Which of
 * those fit depends on the string's own state alone. If it takes any text, the answer is ready; if
 * not, it is cached, by the contents of its automaton, for all grammars. So a mask is the union of
 *   1. the plain tokens that each thread within a string takes,
 *   2. a walk of the plain tokens, by the other threads,
 *   3. a walk of the few tokens that are not plain, by all threads. */
#include "runtime/grammar/grammar.h"

#include "base/utf8.h"
#include "base/util.h"
#include "runtime/grammar/walk.h"

#include <string.h>

enum { MAX_PLAIN_LENGTH = 32, N_CACHED = 512 };

struct string_state {
    uint64_t digest[2];
    uint64_t state, n_needed, n_allowed;
};

struct cached {
    struct string_state key;
    uint64_t last_use; /* 0 if it is free */
};

struct masker {
    size_t n_words; /* of a mask; ours have one more, for the tries' no_token */
    size_t max_bytes;
    struct trie plain, other;
    struct walker *walker;

    uint32_t *masks; /* those below */
    uint32_t *sum;
    uint32_t *by_length; /* for each length from 0 on: the plain tokens that are no longer */
    uint32_t *cached_masks;
    struct cached cache[N_CACHED];
    uint64_t n_uses;
};

static size_t masks_bytes(const struct masker *k) {
    return (1 + MAX_PLAIN_LENGTH + 1 + N_CACHED) * (k->n_words + 1) * sizeof *k->masks;
}

static uint32_t *mask_at(const struct masker *k, uint32_t *masks, size_t index) {
    return masks + index * (k->n_words + 1);
}

static void add_common(uint32_t *restrict sum, const uint32_t *a, const uint32_t *b,
                       size_t n_words) {
    for (size_t i = 0; i < n_words; i++) sum[i] |= a[i] & b[i];
}

/* ---- The vocabulary ---- */

/* The number of characters in a plain token; otherwise 0. */
static size_t plain_length(const char *bytes, size_t n_bytes) {
    size_t length = 0;
    for (size_t at = 0; at < n_bytes; length++) {
        uint32_t code;
        const int n = utf8_decode(bytes + at, n_bytes - at, &code);
        if (n <= 0 || code < ' ' || (n == 1 && strchr(LEXEME_NOT_PLAIN, (int)code))) return 0;
        at += (size_t)n;
    }
    return length <= MAX_PLAIN_LENGTH ? length : 0;
}

static bool index_tokens(struct masker *k, const struct tokenizer *t, int n_tokens,
                         struct pawl_error *err) {
    struct trie_token *tokens = mem_array((size_t)n_tokens, sizeof *tokens, err);
    if (!tokens) return false;
    size_t n_plain = 0, first_other = (size_t)n_tokens;
    for (int32_t id = 0; id < n_tokens; id++) {
        size_t n_bytes;
        const char *bytes = tokenizer_bytes(t, id, &n_bytes);
        if (n_bytes == 0 || tokenizer_is_control(t, id)) continue;
        const size_t length = plain_length(bytes, n_bytes);
        tokens[length ? n_plain++ : --first_other] = (struct trie_token){bytes, id, n_bytes};
        if (length) mask_at(k, k->by_length, length)[id / 32] |= 1U << id % 32;
        k->max_bytes = max_size(k->max_bytes, n_bytes);
    }
    for (size_t i = 0; i < MAX_PLAIN_LENGTH; i++) {
        const uint32_t *shorter = mask_at(k, k->by_length, i);
        add_common(mask_at(k, k->by_length, i + 1), shorter, shorter, k->n_words);
    }

    const uint32_t no_token = (uint32_t)k->n_words * 32;
    const bool ok =
        trie_build(&k->plain, tokens, n_plain, no_token, err) &&
        trie_build(&k->other, tokens + first_other, n_tokens - first_other, no_token, err);
    mem_free(tokens);
    return ok;
}

struct masker *masker_create(const struct tokenizer *t, int n_tokens, struct pawl_error *err) {
    struct masker *k = mem_zalloc(sizeof *k, err);
    if (!k) return NULL;
    k->n_words = (size_t)ceil_div(n_tokens, 32);
    k->masks = mem_map(masks_bytes(k), err);
    if (!k->masks) goto fail;
    k->sum = k->masks;
    k->by_length = mask_at(k, k->sum, 1);
    k->cached_masks = mask_at(k, k->by_length, MAX_PLAIN_LENGTH + 1);
    if (!index_tokens(k, t, n_tokens, err)) goto fail;
    k->walker = walker_create(k->max_bytes, err);
    if (k->walker) return k;
fail:
    masker_destroy(k);
    return NULL;
}

void masker_destroy(struct masker *k) {
    if (!k) return;
    walker_destroy(k->walker);
    mem_free(k->plain.nodes);
    mem_free(k->other.nodes);
    mem_unmap(k->masks, masks_bytes(k));
    mem_free(k);
}

/* ---- Within a string ---- */

static bool is_in_string(const struct node *node, const struct thread *t) {
    return node->kind == NODE_LEXEME && node->lexeme->spelling != SPELLING_BARE && !t->at.phase;
}

static bool replace(void *by, const struct node *node, struct thread *t) {
    (void)node;
    *t = *(const struct thread *)by;
    return true;
}

static struct string_state string_state(const struct lexeme *l, struct cursor at) {
    lexeme_forget_length(l, &at, MAX_PLAIN_LENGTH);
    struct string_state s = {{l->digest[0], l->digest[1]}, at.state, 0, UNBOUNDED};
    if (at.length < l->min_length) s.n_needed = l->min_length - at.length;
    if (at.length != UNBOUNDED && l->max_length != UNBOUNDED)
        s.n_allowed = l->max_length - at.length;
    return s;
}

/* The entry that has this key, or else the one that has been unused for longest. */
static struct cached *find_cached(struct masker *k, const struct string_state *key) {
    struct cached *oldest = k->cache;
    for (struct cached *c = k->cache; c < k->cache + N_CACHED; c++) {
        if (c->last_use == 0 || memcmp(&c->key, key, sizeof *key) == 0) return c;
        if (c->last_use < oldest->last_use) oldest = c;
    }
    return oldest;
}

/* The plain tokens that a thread takes. `state` is any that is not dead. */
static const uint32_t *string_mask(struct masker *k, struct machine *m, int32_t state,
                                   struct thread t) {
    const struct lexeme *l = m->nodes[t.node].lexeme;
    const struct string_state key = string_state(l, t.at);
    if (l->openness[t.at.state] != OPEN_NOT && key.n_allowed == UNBOUNDED)
        return mask_at(k, k->by_length, MAX_PLAIN_LENGTH);

    struct cached *c = find_cached(k, &key);
    uint32_t *mask = mask_at(k, k->cached_masks, (size_t)(c - k->cache));
    if (c->last_use == 0 || memcmp(&c->key, &key, sizeof key) != 0) {
        memset(mask, 0, k->n_words * sizeof *mask);
        walker_run_lexeme(k->walker, mask, &k->plain, m, machine_filter(m, state, replace, &t));
    }
    *c = (struct cached){m->failed ? (struct string_state){.state = 0} : key, ++k->n_uses};
    return mask;
}

static void add_string(struct masker *k, struct machine *m, int32_t state, struct thread t) {
    /* Where the string could end after any character, its bound is just one on the token's length.
     */
    const struct lexeme *l = m->nodes[t.node].lexeme;
    size_t longest = MAX_PLAIN_LENGTH;
    if (t.at.length != UNBOUNDED && (l->openness[t.at.state] == OPEN_ACCEPTS ||
                                     (l->most_excess == 0 && t.at.length >= l->min_length))) {
        longest = min_size(longest, l->max_length - t.at.length);
        t.at.length = UNBOUNDED;
    }
    add_common(k->sum, string_mask(k, m, state, t), mask_at(k, k->by_length, longest), k->n_words);
}

/* ---- Masks ---- */

static bool forget_lengths(void *horizon, const struct node *node, struct thread *t) {
    if (node->kind == NODE_LEXEME) lexeme_forget_length(node->lexeme, &t->at, *(size_t *)horizon);
    return true;
}

static bool keep_outside_strings(void *unused, const struct node *node, struct thread *t) {
    (void)unused;
    return !is_in_string(node, t);
}

bool masker_fill(struct masker *k, uint32_t mask[], struct matcher *m, struct pawl_error *err) {
    int32_t state;
    struct machine *machine = matcher_machine(m, &state);
    const int32_t far = machine_filter(machine, state, forget_lengths, &k->max_bytes);
    const int32_t near =
        machine_filter(machine, state, forget_lengths, &(size_t){MAX_PLAIN_LENGTH});
    memset(k->sum, 0, k->n_words * sizeof *k->sum);

    size_t n_threads;
    machine_threads(machine, near, &n_threads);
    for (size_t i = 0; i < n_threads; i++) {
        const struct thread t = machine_threads(machine, near, &n_threads)[i];
        if (is_in_string(&machine->nodes[t.node], &t)) add_string(k, machine, near, t);
    }
    walker_run(k->walker, k->sum, &k->plain, machine,
               machine_filter(machine, near, keep_outside_strings, NULL));
    walker_run(k->walker, k->sum, &k->other, machine, far);
    memcpy(mask, k->sum, k->n_words * sizeof *mask);
    return matcher_check(m, err);
}
