#include "loader/tokenizer/bpe.h"

#include "base/util.h"
#include "loader/tokenizer/spacing.h"

#include <assert.h>
#include <string.h>

enum { INDEX_BITS = 64 - 2 * VOCAB_ID_BITS, MAX_MERGES = (1 << INDEX_BITS) - 1 };

enum { MAX_QUOTED_BYTES = 80 };

enum { WINDOW_BYTES = 4096, OVERLAP_BYTES = 512 };

struct bpe_merge {
    int32_t id;
    uint32_t rank;
};

/* A word is a linked list of these, by index, with -1 at both ends. */
struct bpe_symbol {
    int32_t id, previous, next;
    uint32_t merge; /* the index of that with the next symbol, or 0 */
};

bool bpe_init(struct bpe *b, const struct vocab *vocab, size_t n_merges, struct bpe_options options,
              struct pawl_error *err) {
    if (n_merges > MAX_MERGES)
        return error_set(err, PAWL_BAD_MODEL, "%zu merges are more than the %d allowed", n_merges,
                         MAX_MERGES);
    b->vocab = vocab;
    b->options = options;
    b->n_slots = 1;
    while (b->n_slots < 2 * n_merges) b->n_slots *= 2;
    b->slots = mem_array(b->n_slots, sizeof *b->slots, err);
    b->merges = mem_array(n_merges + 1, sizeof *b->merges, err);
    b->is_whole = mem_array(vocab->n_tokens, sizeof *b->is_whole, err);
    if (!b->slots || !b->merges || !b->is_whole) return false;

    for (int byte = 0; byte < 256; byte++) {
        const int32_t id = vocab_find(vocab, &(char){(char)byte}, 1);
        b->byte_ids[byte] =
            vocab->alphabet == VOCAB_BYTE_LEVEL || vocab_is_ordinary(vocab, id) ? id : -1;
        b->fallback_ids[byte] = -1;
    }
    for (int32_t id = 0; (size_t)id < vocab->n_tokens; id++) {
        atomic_init(&b->is_whole[id], options.ignore_merges && vocab_is_ordinary(vocab, id));
        if (options.byte_fallback && vocab->tokens[id].is_fallback && !vocab->tokens[id].is_control)
            b->fallback_ids[(uint8_t)*vocab_bytes(vocab, id)] = id;
    }
    return true;
}

void bpe_free(struct bpe *b) {
    mem_free(b->slots);
    mem_free(b->merges);
    mem_free(b->is_whole);
    buf_free(&b->joined);
}

static uint64_t pair_key(int32_t left, int32_t right) {
    return (uint64_t)left << VOCAB_ID_BITS | (uint64_t)right;
}

/* The slot that holds this pair, or the free one where it belongs. */
static uint64_t *find_slot(const struct bpe *b, uint64_t key) {
    for (size_t i = mix64(key);; i++) {
        uint64_t *slot = &b->slots[i & (b->n_slots - 1)];
        if (!*slot || *slot >> INDEX_BITS == key) return slot;
    }
}

void bpe_add_ranked(struct bpe *b, struct bpe_pair pair, uint32_t rank) {
    const uint32_t index = ++b->n_merges;
    assert(rank > 0 && index < b->n_slots);
    const uint64_t key = pair_key(pair.left, pair.right);
    *find_slot(b, key) = key << INDEX_BITS | index;
    b->merges[index] = (struct bpe_merge){pair.merged, rank};
}

static bool bad_merge(const char *text, size_t n_bytes, const char *fault, struct pawl_error *err) {
    return error_set(err, PAWL_BAD_MODEL, "the merge \"%.*s\" %s",
                     (int)min_size(n_bytes, MAX_QUOTED_BYTES), text, fault);
}

bool bpe_add_merge(struct bpe *b, const char *text, size_t n_bytes, struct pawl_error *err) {
    const char *space = memchr(text, ' ', n_bytes);
    if (!space) return bad_merge(text, n_bytes, "is not a pair of tokens", err);
    buf_truncate(&b->joined, 0);
    const bool left_is_spelt = vocab_unspell(b->vocab, &b->joined, text, (size_t)(space - text));
    const size_t n_left = b->joined.n_bytes;
    const bool right_is_spelt =
        vocab_unspell(b->vocab, &b->joined, space + 1, (size_t)(text + n_bytes - space - 1));
    if (!buf_check(&b->joined, err)) return false;

    const char *bytes = buf_text(&b->joined);
    const int32_t left = vocab_find(b->vocab, bytes, n_left);
    const int32_t right = vocab_find(b->vocab, bytes + n_left, b->joined.n_bytes - n_left);
    const int32_t merged = vocab_find(b->vocab, bytes, b->joined.n_bytes);
    if (!left_is_spelt || !right_is_spelt) return true; /* no bytes lead to it */
    if (left < 0 || right < 0 || merged < 0)
        return bad_merge(text, n_bytes, "needs a token that is not in the vocabulary", err);
    if (!b->vocab->tokens[merged].is_control)
        bpe_add_ranked(b, (struct bpe_pair){left, right, merged}, b->n_merges + 1);
    return true;
}

/* The queue of possible merges is a binary min-heap of (rank, index of the left symbol). */
static void heap_push(struct bpe_scratch *s, uint64_t item) {
    size_t i = s->n_queued++;
    for (; i > 0 && s->heap[(i - 1) / 2] > item; i = (i - 1) / 2) s->heap[i] = s->heap[(i - 1) / 2];
    s->heap[i] = item;
}

static uint64_t heap_pop(struct bpe_scratch *s) {
    const uint64_t least = s->heap[0], item = s->heap[--s->n_queued];
    size_t i = 0;
    for (size_t child = 1; child < s->n_queued; i = child, child = 2 * i + 1) {
        child += s->heap[child + 1] < s->heap[child]; /* `item` still follows the last child */
        if (item <= s->heap[child]) break;
        s->heap[i] = s->heap[child];
    }
    s->heap[i] = item;
    return least;
}

static void queue_merge(const struct bpe *b, struct bpe_scratch *s, int32_t at) {
    struct bpe_symbol *left = &s->symbols[at];
    left->merge = 0;
    if (left->next < 0) return;
    left->merge = *find_slot(b, pair_key(left->id, s->symbols[left->next].id)) & MAX_MERGES;
    if (left->merge) heap_push(s, (uint64_t)b->merges[left->merge].rank << 32 | (uint64_t)at);
}

static void merge_symbols(const struct bpe *b, struct bpe_scratch *s, int32_t n_symbols) {
    for (int32_t at = 0; at < n_symbols; at++) queue_merge(b, s, at);
    while (s->n_queued) {
        const uint64_t item = heap_pop(s);
        const int32_t at = (int32_t)(item & INT32_MAX);
        struct bpe_symbol *left = &s->symbols[at];
        const struct bpe_merge merge = b->merges[left->merge];
        if (merge.rank != item >> 32) continue; /* one of the pair has merged since */

        struct bpe_symbol *right = &s->symbols[left->next];
        left->id = merge.id;
        left->next = right->next;
        right->merge = 0;
        if (left->next >= 0) s->symbols[left->next].previous = at;
        if (left->previous >= 0) queue_merge(b, s, left->previous);
        queue_merge(b, s, at);
    }
}

/* A unit is what a word starts as: a byte, or a character. This is the end of the one that byte
 * `at` is in. */
static size_t unit_end(const struct bpe *b, const char *word, size_t n_bytes, size_t at) {
    at++;
    if (b->vocab->alphabet == VOCAB_PIECES)
        while (at < n_bytes && (word[at] & 0xc0) == 0x80) at++;
    return at;
}

/* -1 if it has no token. */
static int32_t unit_id(const struct bpe *b, const char *unit, size_t n_bytes) {
    if (n_bytes == 1) return b->byte_ids[(uint8_t)*unit];
    const int32_t id = vocab_find(b->vocab, unit, n_bytes);
    return vocab_is_ordinary(b->vocab, id) ? id : -1;
}

/* The word is not empty, and each of its units has a token. */
static bool encode_at_once(const struct bpe *b, struct token_list *out, const char *word,
                           size_t n_bytes, struct bpe_scratch *s, struct pawl_error *err) {
    /* Each of at most n merges takes one item off the heap and puts two on. */
    if (!mem_grow(&s->symbols, &s->symbols_capacity, n_bytes, sizeof *s->symbols, err) ||
        !mem_grow(&s->heap, &s->heap_capacity, 2 * n_bytes, sizeof *s->heap, err))
        return false;
    int32_t n_symbols = 0;
    for (size_t at = 0, end; at < n_bytes; at = end, n_symbols++) {
        end = unit_end(b, word, n_bytes, at);
        s->symbols[n_symbols] =
            (struct bpe_symbol){unit_id(b, word + at, end - at), n_symbols - 1, n_symbols + 1, 0};
    }
    s->symbols[n_symbols - 1].next = -1;
    merge_symbols(b, s, n_symbols);

    for (int32_t at = 0; at >= 0; at = s->symbols[at].next)
        if (!token_list_add(out, s->symbols[at].id, err)) return false;
    return true;
}

/* Merging takes 32 bytes of scratch for each byte, so a long word goes in overlapping windows.
 *
 * This is exact. A list of tokens is the encoding of its bytes if each two neighbours in it are
 * the encoding of theirs, which holds within a window. It also holds across windows if a window's
 * first token is the one that was there before. If it is not, the word is encoded at once. */
static bool encode_in_windows(const struct bpe *b, struct token_list *out, const char *word,
                              size_t n_bytes, struct bpe_scratch *s, struct pawl_error *err) {
    const size_t n_before = out->n_ids;
    for (size_t end = 0; end < n_bytes;) {
        size_t start = end;
        while (start > 0 && end - start < OVERLAP_BYTES)
            start -= b->vocab->tokens[out->ids[--out->n_ids]].n_bytes;
        const size_t seam = out->n_ids;
        const int32_t expected = start > 0 ? out->ids[seam] : -1;
        end = unit_end(b, word, n_bytes, min_size(end + WINDOW_BYTES, n_bytes) - 1);
        if (!encode_at_once(b, out, word + start, end - start, s, err)) return false;
        if (expected >= 0 && out->ids[seam] != expected) {
            out->n_ids = n_before;
            return encode_at_once(b, out, word, n_bytes, s, err);
        }
    }
    return true;
}

static bool can_fall_back(const struct bpe *b, const char *unit, size_t n_bytes) {
    for (size_t i = 0; i < n_bytes; i++)
        if (b->fallback_ids[(uint8_t)unit[i]] < 0) return false;
    return true;
}

/* Appends what stands for a unit with no token, in a word whose tokens start at index `first`. */
static bool encode_missing(const struct bpe *b, struct token_list *out, size_t first,
                           const char *unit, size_t n_bytes, struct pawl_error *err) {
    if (can_fall_back(b, unit, n_bytes)) {
        for (size_t i = 0; i < n_bytes; i++)
            if (!token_list_add(out, b->fallback_ids[(uint8_t)unit[i]], err)) return false;
        return true;
    }
    const int32_t unknown = b->options.unknown_id;
    return (b->options.fuse_unknown && out->n_ids > first && out->ids[out->n_ids - 1] == unknown) ||
           token_list_add(out, unknown, err);
}

/* No merge crosses what stands for a unit with no token, so the stretches between go one by one. */
static bool encode_units(const struct bpe *b, struct token_list *out, const char *word,
                         size_t n_bytes, struct bpe_scratch *s, struct pawl_error *err) {
    if (!mem_grow(&s->bytes, &s->bytes_capacity, n_bytes, 1, err)) return false;
    const size_t first = out->n_ids;
    size_t n_known = 0;
    for (size_t at = 0, end; at < n_bytes; at = end) {
        end = unit_end(b, word, n_bytes, at);
        if (unit_id(b, word + at, end - at) >= 0) {
            for (size_t i = at; i < end; i++) s->bytes[n_known++] = word[i];
        } else if (b->options.has_unknown || can_fall_back(b, word + at, end - at)) {
            if (!encode_in_windows(b, out, s->bytes, n_known, s, err) ||
                !encode_missing(b, out, first, word + at, end - at, err))
                return false;
            n_known = 0;
        }
    }
    return encode_in_windows(b, out, s->bytes, n_known, s, err);
}

static bool encode_bytes(const struct bpe *b, struct token_list *out, const char *word,
                         size_t n_bytes, struct bpe_scratch *s, struct pawl_error *err) {
    const int32_t whole = vocab_find(b->vocab, word, n_bytes);
    if (whole >= 0 && atomic_load_explicit(&b->is_whole[whole], memory_order_relaxed))
        return token_list_add(out, whole, err);

    const size_t n_before = out->n_ids;
    if (!encode_units(b, out, word, n_bytes, s, err)) return false;
    if (out->n_ids == n_before + 1 && out->ids[n_before] == whole)
        atomic_store_explicit(&b->is_whole[whole], true, memory_order_relaxed);
    return true;
}

bool bpe_encode(const struct bpe *b, struct token_list *out, const char *word, size_t n_bytes,
                struct bpe_scratch *scratch, struct pawl_error *err) {
    if (b->vocab->alphabet == VOCAB_BYTE_LEVEL)
        return encode_bytes(b, out, word, n_bytes, scratch, err);
    struct buf *bytes = &scratch->unspelt;
    buf_truncate(bytes, 0);
    spacing_unmark(bytes, word, n_bytes);
    return buf_check(bytes, err) && encode_bytes(b, out, bytes->data, bytes->n_bytes, scratch, err);
}

void bpe_scratch_free(struct bpe_scratch *scratch) {
    buf_free(&scratch->unspelt);
    mem_free(scratch->bytes);
    mem_free(scratch->symbols);
    mem_free(scratch->heap);
}
