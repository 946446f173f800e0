#include "loader/tokenizer/tokenizer.h"

#include "base/utf8.h"
#include "loader/tokenizer/parts.h"

/* Repair, NFC or the marking of spaces can triple a text, and a word must stay under 2 GiB. */
#define MAX_TEXT_BYTES ((size_t)512 << 20)

struct tokenizer *tokenizer_create(const struct checkpoint *c, struct pawl_error *err) {
    struct tokenizer *t = mem_zalloc(sizeof *t, err);
    if (!t || c->synthetic) return t;
    if (c->gguf ? tokenizer_read_gguf(t, c, err) : tokenizer_read_json(t, c->path, err)) return t;
    tokenizer_destroy(t);
    return NULL;
}

void tokenizer_destroy(struct tokenizer *t) {
    if (!t) return;
    added_free(&t->raw_tokens);
    added_free(&t->normalized_tokens);
    pretokenizer_free(&t->pretokenizer);
    bpe_free(&t->bpe);
    mem_free(t->prefix.ids);
    mem_free(t->suffix.ids);
    vocab_free(&t->vocab);
    mem_free(t);
}

/* One call of tokenizer_encode. Its stages follow, from the last to the first. */
struct encoder {
    const struct tokenizer *tokenizer;
    struct token_list *out;
    enum spacing_place place; /* of the text that is next to be encoded */
    struct buf normalized, spare;
    struct pattern_matcher *matcher;
    struct bpe_scratch scratch;
};

typedef bool stage_fn(struct encoder *e, const char *text, size_t n_bytes, struct pawl_error *err);

/* Emits the added tokens of a text, and hands what lies between them to the next stage. */
static bool encode_added(struct encoder *e, const struct added_set *set, struct added_search search,
                         stage_fn *next_stage, struct pawl_error *err) {
    for (;;) {
        const size_t start = search.at;
        struct text_span where;
        const int32_t id = added_next(set, &where, &search);
        const size_t end = id < 0 ? search.n_bytes : where.start;
        if (end > start && !next_stage(e, search.text + start, end - start, err)) return false;
        if (id < 0) return true;
        if (!token_list_add(e->out, id, err)) return false;
        e->place = PLACE_AFTER_ADDED_TOKEN;
    }
}

static bool encode_word(void *encoder, const char *word, size_t n_bytes, struct pawl_error *err) {
    struct encoder *e = encoder;
    return bpe_encode(&e->tokenizer->bpe, e->out, word, n_bytes, &e->scratch, err);
}

static bool encode_words(struct encoder *e, const char *text, size_t n_bytes,
                         struct pawl_error *err) {
    if (spacing_is_used(&e->tokenizer->metaspace)) {
        buf_truncate(&e->spare, 0);
        spacing_apply(&e->tokenizer->metaspace, &e->spare, text, n_bytes, e->place);
        if (!buf_check(&e->spare, err)) return false;
        text = e->spare.data, n_bytes = e->spare.n_bytes;
    }
    const struct word_sink sink = {encode_word, e};
    return pretokenizer_split(&e->tokenizer->pretokenizer, &sink, text, n_bytes, e->matcher, err);
}

static bool encode_raw(struct encoder *e, const char *text, size_t n_bytes,
                       struct pawl_error *err) {
    struct buf *clean = &e->normalized;
    buf_truncate(clean, 0);
    utf8_repair(clean, text, n_bytes, true);
    if (!normalizer_run(&e->tokenizer->normalizer, clean, &e->spare, e->place, err)) return false;
    const struct added_search search = {.text = clean->data, .n_bytes = clean->n_bytes};
    return encode_added(e, &e->tokenizer->normalized_tokens, search, encode_words, err);
}

static bool add_all(struct token_list *out, const struct token_list *more, struct pawl_error *err) {
    for (size_t i = 0; i < more->n_ids; i++)
        if (!token_list_add(out, more->ids[i], err)) return false;
    return true;
}

bool tokenizer_encode(const struct tokenizer *t, struct token_list *out,
                      const struct tokenizer_input *in, struct pawl_error *err) {
    if (!t->vocab.n_tokens)
        return error_set(err, PAWL_BAD_INPUT, "this model has no tokenizer; give it token ids");
    if (in->n_bytes > MAX_TEXT_BYTES)
        return error_set(err, PAWL_BAD_INPUT, "a text of %zu bytes is too long; the limit is %zu",
                         in->n_bytes, MAX_TEXT_BYTES);
    struct encoder e = {.tokenizer = t,
                        .out = out,
                        .place = in->continues ? PLACE_AFTER_TEXT : PLACE_START,
                        .matcher = pattern_matcher_create(err)};
    const struct added_search search = {
        .text = in->text, .n_bytes = in->n_bytes, .plain = in->plain, .n_plain = in->n_plain};
    const bool ok = e.matcher && (!in->add_special || add_all(out, &t->prefix, err)) &&
                    encode_added(&e, &t->raw_tokens, search, encode_raw, err) &&
                    (!in->add_special || add_all(out, &t->suffix, err));
    buf_free(&e.spare);
    buf_free(&e.normalized);
    pattern_matcher_destroy(e.matcher);
    bpe_scratch_free(&e.scratch);
    return ok;
}

int tokenizer_size(const struct tokenizer *t) { return (int)t->vocab.n_tokens; }

const char *tokenizer_bytes(const struct tokenizer *t, int32_t id, size_t *n_bytes) {
    const bool exists = vocab_has(&t->vocab, id);
    *n_bytes = exists ? t->vocab.tokens[id].n_bytes : 0;
    return exists ? vocab_bytes(&t->vocab, id) : "";
}

bool tokenizer_prefixes_space(const struct tokenizer *t) {
    return t->normalizer.spacing.prefix[PLACE_START] || t->metaspace.prefix[PLACE_START];
}

bool tokenizer_is_added(const struct tokenizer *t, int32_t id) {
    return vocab_has(&t->vocab, id) &&
           (!t->vocab.tokens[id].is_spelt || t->vocab.tokens[id].is_control);
}

bool tokenizer_is_control(const struct tokenizer *t, int32_t id) {
    return vocab_has(&t->vocab, id) && t->vocab.tokens[id].is_control;
}

int32_t tokenizer_find_control(const struct tokenizer *t, const char *text, size_t n_bytes,
                               struct text_span *where) {
    struct added_search search = {.text = text, .n_bytes = n_bytes, .control_only = true};
    return added_next(&t->raw_tokens, where, &search);
}
