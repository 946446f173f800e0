#include "loader/tokenizer/vocab.h"

#include "base/mem.h"
#include "base/utf8.h"
#include "base/util.h"
#include "loader/tokenizer/spacing.h"

#include <inttypes.h>
#include <string.h>

/* Printable Latin-1 characters stand for themselves. The 68 other bytes (0 to 0x20, 0x7F to 0xA0,
 * and 0xAD) are spelt, in order, from U+0100. */
static int spelt_byte(uint32_t code) {
    if (code < 0x100)
        return code <= 0x20 || (code >= 0x7f && code <= 0xa0) || code == 0xad ? -1 : (int)code;
    if (code <= 0x120) return (int)code - 0x100;
    if (code <= 0x142) return (int)code - 0x121 + 0x7f;
    return code == 0x143 ? 0xad : -1;
}

static bool unspell_byte_level(struct buf *out, const char *text, size_t n_bytes) {
    if (!buf_reserve(out, n_bytes)) return false;
    size_t end = out->n_bytes;
    for (size_t i = 0; i < n_bytes;) {
        uint32_t code;
        const int n = utf8_decode(text + i, n_bytes - i, &code);
        const int byte = n > 0 ? spelt_byte(code) : -1;
        if (byte < 0) {
            buf_add(out, text, n_bytes);
            return false;
        }
        out->data[end++] = (char)byte;
        i += (size_t)n;
    }
    out->n_bytes = end;
    out->data[end] = '\0';
    return true;
}

bool vocab_unspell(const struct vocab *v, struct buf *out, const char *text, size_t n_bytes) {
    if (v->alphabet == VOCAB_BYTE_LEVEL) return unspell_byte_level(out, text, n_bytes);
    const bool is_spelt = !memchr(text, ' ', n_bytes);
    if (is_spelt)
        spacing_unmark(out, text, n_bytes);
    else
        buf_add(out, text, n_bytes);
    return is_spelt;
}

static int hex_digit(char c) {
    if (c >= '0' && c <= '9') return c - '0';
    return c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1;
}

/* The byte that a piece such as <0x0A> names, or -1. */
static int fallback_byte(const char *text, size_t n_bytes) {
    if (n_bytes != strlen("<0x0A>") || memcmp(text, "<0x", 3) != 0 || text[5] != '>') return -1;
    const int high = hex_digit(text[3]), low = hex_digit(text[4]);
    return high >= 0 && low >= 0 ? 16 * high + low : -1;
}

/* Gives `id` the bytes that were appended from `start` on. */
static bool place(struct vocab *v, int64_t id, size_t start, bool is_spelt,
                  struct pawl_error *err) {
    if (!buf_check(&v->bytes, err)) return false;
    if (id < 0 || id >= VOCAB_MAX_TOKENS)
        return error_set(err, PAWL_BAD_MODEL, "token id %" PRId64 " is not from 0 to %d", id,
                         VOCAB_MAX_TOKENS - 1);
    const size_t n_bytes = v->bytes.n_bytes - start, n_needed = (size_t)id + 1;
    if (n_bytes > VOCAB_MAX_TOKEN_BYTES || start > UINT32_MAX)
        return error_set(err, PAWL_BAD_MODEL, "token %" PRId64 " is too long, at %zu bytes", id,
                         n_bytes);
    if (!mem_grow(&v->tokens, &v->capacity, n_needed, sizeof *v->tokens, err)) return false;
    while (v->n_tokens < n_needed) v->tokens[v->n_tokens++] = (struct vocab_token){0};
    v->tokens[id] = (struct vocab_token){(uint32_t)start, (uint16_t)n_bytes, .is_spelt = is_spelt};
    return true;
}

static bool token_equals(const struct vocab *v, int32_t id, const char *bytes, size_t n_bytes) {
    return v->tokens[id].n_bytes == n_bytes && memcmp(vocab_bytes(v, id), bytes, n_bytes) == 0;
}

bool vocab_set(struct vocab *v, int64_t id, const char *text, size_t n_bytes,
               struct pawl_error *err) {
    if (vocab_has(v, id))
        return error_set(err, PAWL_BAD_MODEL, "two tokens have the id %" PRId64, id);
    const size_t start = v->bytes.n_bytes;
    const int byte = v->alphabet == VOCAB_PIECES ? fallback_byte(text, n_bytes) : -1;
    if (byte < 0) return place(v, id, start, vocab_unspell(v, &v->bytes, text, n_bytes), err);

    buf_add_char(&v->bytes, (char)byte);
    if (!place(v, id, start, true, err)) return false;
    v->tokens[id].is_fallback = true;
    return true;
}

bool vocab_set_added(struct vocab *v, int64_t id, const char *text, size_t n_bytes, bool is_control,
                     struct pawl_error *err) {
    const size_t start = v->bytes.n_bytes;
    vocab_unspell(v, &v->bytes, text, n_bytes);
    if (!buf_check(&v->bytes, err)) return false;

    /* Merges may refer to a token that is in the BPE model too, so that one stays as it is. */
    const bool is_known = vocab_has(v, id) && (token_equals(v, (int32_t)id, text, n_bytes) ||
                                               token_equals(v, (int32_t)id, v->bytes.data + start,
                                                            v->bytes.n_bytes - start));
    buf_truncate(&v->bytes, start);
    if (!is_known) {
        if (v->alphabet == VOCAB_PIECES && !is_control)
            spacing_unmark(&v->bytes, text, n_bytes);
        else
            buf_add(&v->bytes, text, n_bytes);
        if (!place(v, id, start, false, err)) return false;
    }
    v->tokens[id].is_control = is_control;
    return true;
}

static uint64_t hash_bytes(const char *bytes, size_t n_bytes) {
    uint64_t hash = n_bytes;
    for (size_t i = 0; i < n_bytes; i++) hash = (hash ^ (uint8_t)bytes[i]) * 0x100000001b3U;
    return mix64(hash);
}

/* The slot that holds these bytes, or the free one where they belong. */
static int32_t *find_slot(const struct vocab *v, const char *bytes, size_t n_bytes) {
    for (size_t i = hash_bytes(bytes, n_bytes);; i++) {
        int32_t *slot = &v->slots[i & (v->n_slots - 1)];
        if (*slot < 0 || token_equals(v, *slot, bytes, n_bytes)) return slot;
    }
}

bool vocab_index(struct vocab *v, struct pawl_error *err) {
    if (!v->n_tokens) return error_set(err, PAWL_BAD_MODEL, "the vocabulary is empty");
    v->n_slots = 1;
    while (v->n_slots < 2 * v->n_tokens) v->n_slots *= 2;
    v->slots = mem_alloc(v->n_slots * sizeof *v->slots, err);
    if (!v->slots) return false;
    memset(v->slots, 0xff, v->n_slots * sizeof *v->slots);

    for (int32_t id = 0; (size_t)id < v->n_tokens; id++) {
        if (!vocab_has(v, id) || v->tokens[id].is_fallback) continue;
        int32_t *slot = find_slot(v, vocab_bytes(v, id), v->tokens[id].n_bytes);
        if (*slot < 0 || v->tokens[id].is_spelt) *slot = id;
    }
    return true;
}

int32_t vocab_find(const struct vocab *v, const char *bytes, size_t n_bytes) {
    return *find_slot(v, bytes, n_bytes);
}

void vocab_free(struct vocab *v) {
    mem_free(v->tokens);
    mem_free(v->slots);
    buf_free(&v->bytes);
    *v = (struct vocab){0};
}
