#include "runtime/sample/breakers.h"

#include "base/utf8.h"
#include "loader/tokenizer/tokenizer.h"

#define FIELD "dry_sequence_breakers"

enum { MAX_BREAKERS = 64, MAX_BREAKER_BYTES = 64 };

bool breakers_check(const struct pawl_request_options *request, struct pawl_error *err) {
    if (request->n_dry_sequence_breakers > MAX_BREAKERS)
        return error_field(err, FIELD, FIELD " has %zu strings, but at most %d are allowed",
                           request->n_dry_sequence_breakers, MAX_BREAKERS);
    for (size_t i = 0; i < request->n_dry_sequence_breakers; i++) {
        const struct pawl_text *text = &request->dry_sequence_breakers[i];
        if (!text->n_bytes || text->n_bytes > MAX_BREAKER_BYTES)
            return error_field(err, FIELD, FIELD " must each have from 1 to %d bytes, not %zu",
                               MAX_BREAKER_BYTES, text->n_bytes);
        if (!utf8_valid(text->data, text->n_bytes))
            return error_field(err, FIELD, FIELD " must be valid UTF-8");
    }
    return true;
}

bool breakers_init(struct breakers *b, struct arena *arena, const struct tokenizer *tokenizer,
                   const struct pawl_request_options *request, struct pawl_error *err) {
    *b = (struct breakers){.tokenizer = tokenizer, .n_texts = request->n_dry_sequence_breakers};
    b->texts = arena_array(arena, b->n_texts, sizeof *b->texts, err);
    if (!b->texts) return false;
    for (size_t i = 0; i < b->n_texts; i++) {
        const struct pawl_text *text = &request->dry_sequence_breakers[i];
        b->texts[i] =
            (struct pawl_text){arena_copy(arena, text->data, text->n_bytes, err), text->n_bytes};
        if (!b->texts[i].data) return false;
        b->is_last_byte[(unsigned char)text->data[text->n_bytes - 1]] = true;
    }
    return true;
}

/* Whether `text` ends just where `piece`, which is the start of tokens[at], does. */
static bool ends_with(const struct breakers *b, const int32_t *tokens, int at,
                      struct pawl_text piece, struct pawl_text text) {
    while (text.n_bytes) {
        if (!piece.n_bytes && at > 0)
            piece.data = tokenizer_bytes(b->tokenizer, tokens[--at], &piece.n_bytes);
        if (!piece.n_bytes || piece.data[--piece.n_bytes] != text.data[--text.n_bytes])
            return false;
    }
    return true;
}

bool breakers_end_in(const struct breakers *b, const int32_t *tokens, int at) {
    struct pawl_text piece;
    piece.data = tokenizer_bytes(b->tokenizer, tokens[at], &piece.n_bytes);
    for (; piece.n_bytes; piece.n_bytes--) {
        if (!b->is_last_byte[(unsigned char)piece.data[piece.n_bytes - 1]]) continue;
        for (size_t i = 0; i < b->n_texts; i++)
            if (ends_with(b, tokens, at, piece, b->texts[i])) return true;
    }
    return false;
}
