/* read_gguf.c: a tokenizer from the tokenizer.ggml.* keys of a GGUF file. */
#include "base/file.h"
#include "base/text.h"
#include "base/utf8.h"
#include "base/util.h"
#include "loader/tokenizer/parts.h"
#include "loader/tokenizer/scores.h"

#include <math.h>
#include <string.h>

#define KEY(name) "tokenizer.ggml." name

enum token_type { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED };

enum { USUAL_UNKNOWN, USUAL_BOS, USUAL_EOS }; /* SentencePiece's ids */

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define DIGITS_3 "\\p{N}{1,3}"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

/* clang-format off */
#define WORDS(letters, number) \
    CONTRACTION "|" LEAD "[" letters "]+|" number "| ?[^\\s" letters "\\p{N}]+[\\r\\n]*|" SPACES
#define CASED_WORDS(ending, number) \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" number \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES
/* Cuts a run of digits into threes from its end, and looks that far ahead only once. */
#define THOUSANDS "\\A\\p{N}{1,2}(?=(?:\\p{N}{3})++\\z)|\\p{N}{3}"
#define DEEPSEEK_CJK "[\\u4e00-\\u9fa5\\u3040-\\u30ff]+"
#define DEEPSEEK_WORDS \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+" \
    "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES

enum { NFC = 1, IGNORE_MERGES = 2, ADD_BOS = 4 };

/* A GGUF file only names its pre-tokenizer. These are the originals that the names stand for. */
static const struct family {
    const char *names[6];
    unsigned flags;
    const char *patterns[3];
} families[] = {
    {{"gpt-2", "phi-2", "granite-docling"},
                                         0,   {PRETOKENIZER_GPT2}},
    {{"mpt", "olmo"},                    NFC, {PRETOKENIZER_GPT2}},
    {{"smollm", "starcoder", "refact"},  0,   {PRETOKENIZER_DIGIT, PRETOKENIZER_GPT2}},
    {{"command-r"},                      NFC, {PRETOKENIZER_DIGIT, PRETOKENIZER_GPT2}},
    {{"qwen2", "deepseek-r1-qwen"},      NFC, {WORDS("\\p{L}", "\\p{N}")}},
    {{"qwen35"},                         NFC, {WORDS("\\p{L}\\p{M}", "\\p{N}")}},
    {{"dbrx", "smaug-bpe"},              0,   {WORDS("\\p{L}", DIGITS_3)}},
    {{"glm4"},                IGNORE_MERGES,  {WORDS("\\p{L}", DIGITS_3)}},
    {{"llama-bpe", "llama3", "llama-v3", "lfm2"},
                    IGNORE_MERGES | ADD_BOS,  {WORDS("\\p{L}", DIGITS_3)}},
    {{"tekken", "pixtral"},
                    IGNORE_MERGES | ADD_BOS,  {CASED_WORDS("", "\\p{N}")}},
    {{"tekken-num3"},
                    IGNORE_MERGES | ADD_BOS,  {CASED_WORDS("", "\\p{N}+"), THOUSANDS}},
    {{"gpt-4o", "llama4"},               0,   {CASED_WORDS(CONTRACTION "?", DIGITS_3)}},
    {{"deepseek-v3"},                    0,   {DIGITS_3, DEEPSEEK_CJK, DEEPSEEK_WORDS}},
};
/* clang-format on */

static bool equals(const struct gguf_value *string, const char *text) {
    return text_is(string->text, string->n_bytes, text);
}

static int n_quoted(const struct gguf_value *string) { return (int)min_size(string->n_bytes, 80); }

static bool require(const struct gguf *g, const char *key, enum gguf_kind kind,
                    struct gguf_value *out, struct pawl_error *err) {
    if (!gguf_get(g, key, out)) return error_set(err, PAWL_BAD_MODEL, "%s is missing", key);
    if (out->kind != kind) return error_set(err, PAWL_BAD_MODEL, "%s has the wrong type", key);
    return true;
}

static bool get_flag(const struct gguf *g, const char *key, bool otherwise) {
    struct gguf_value value;
    return gguf_get(g, key, &value) && value.kind == GGUF_BOOL ? value.integer != 0 : otherwise;
}

static const struct family *find_family(const struct gguf *g, struct pawl_error *err) {
    struct gguf_value pre;
    if (!require(g, KEY("pre"), GGUF_STRING, &pre, err)) return NULL;
    for (const struct family *f = families; f < families + COUNT_OF(families); f++)
        for (size_t i = 0; i < COUNT_OF(f->names) && f->names[i]; i++)
            if (equals(&pre, f->names[i])) return f;
    error_set(err, PAWL_BAD_MODEL,
              "the pre-tokenizer \"%.*s\" is not supported; try the model's safetensors, whose "
              "tokenizer.json spells it out",
              n_quoted(&pre), pre.text);
    return NULL;
}

/* Older converters give other types to the fillers that pad the vocabulary. */
static bool is_padding(const struct gguf_value *token, int64_t type, int32_t id) {
    char filler[24];
    if (type != TYPE_USER_DEFINED && type != TYPE_UNKNOWN) return type == TYPE_UNUSED;
    snprintf(filler, sizeof filler, "[PAD%d]", id);
    return equals(token, filler);
}

static bool read_token(struct tokenizer *t, int32_t id, const struct gguf_value *token,
                       int64_t type, struct pawl_error *err) {
    if (!token->n_bytes || is_padding(token, type, id)) return true;
    const bool is_control = type == TYPE_CONTROL || type == TYPE_UNKNOWN;
    if (!is_control && type != TYPE_USER_DEFINED)
        return vocab_set(&t->vocab, id, token->text, token->n_bytes, err);

    if (!utf8_valid(token->text, token->n_bytes))
        return error_set(err, PAWL_BAD_MODEL, "added token %d is not valid UTF-8", id);
    const struct added_token added = {.id = id, .is_control = is_control};
    return vocab_set_added(&t->vocab, id, token->text, token->n_bytes, is_control, err) &&
           added_put(&t->raw_tokens, token->text, token->n_bytes, added, err);
}

/* Takes the strings of an array, from the first to the last, out of resident memory. */
static void drop_strings(struct gguf_value array, const struct gguf_value *last) {
    struct gguf_value first;
    if (gguf_next(&array, &first)) file_drop_pages(first.text, (size_t)(last->text - first.text));
}

static bool read_tokens(struct tokenizer *t, const struct gguf *g, struct pawl_error *err) {
    struct gguf_value tokens, types, token = {0}, type;
    if (!require(g, KEY("tokens"), GGUF_ARRAY, &tokens, err) ||
        !require(g, KEY("token_type"), GGUF_ARRAY, &types, err))
        return false;
    if (tokens.n_items != types.n_items || tokens.n_items > VOCAB_MAX_TOKENS)
        return error_set(err, PAWL_BAD_MODEL,
                         "there are %zu tokens and %zu token types; they must be equal in number, "
                         "and at most %d",
                         tokens.n_items, types.n_items, VOCAB_MAX_TOKENS);
    struct gguf_value rest = tokens;
    for (int32_t id = 0; gguf_next(&rest, &token) && gguf_next(&types, &type); id++) {
        if (token.kind != GGUF_STRING || type.kind != GGUF_INTEGER)
            return error_set(err, PAWL_BAD_MODEL,
                             "tokens must be strings, and their types integers");
        if (!read_token(t, id, &token, type.integer, err)) return false;
    }
    drop_strings(tokens, &token);
    return vocab_index(&t->vocab, err);
}

static bool read_merges(struct tokenizer *t, const struct gguf *g, struct bpe_options options,
                        struct pawl_error *err) {
    struct gguf_value merges, merge = {0};
    if (!require(g, KEY("merges"), GGUF_ARRAY, &merges, err) ||
        !bpe_init(&t->bpe, &t->vocab, merges.n_items, options, err))
        return false;
    for (struct gguf_value rest = merges; gguf_next(&rest, &merge);) {
        if (merge.kind != GGUF_STRING)
            return error_set(err, PAWL_BAD_MODEL, KEY("merges") " must hold strings");
        if (!bpe_add_merge(&t->bpe, merge.text, merge.n_bytes, err)) return false;
    }
    drop_strings(merges, &merge);
    return true;
}

/* With a `usual` id of -1, the key is required. */
static bool read_special(struct token_list *out, const struct tokenizer *t, const struct gguf *g,
                         const char *key, int32_t usual, struct pawl_error *err) {
    struct gguf_value id;
    if (usual >= 0 && !gguf_get(g, key, &id))
        id.integer = usual;
    else if (!require(g, key, GGUF_INTEGER, &id, err))
        return false;
    if (!vocab_has(&t->vocab, id.integer))
        return error_set(err, PAWL_BAD_MODEL, "%s is %lld, which is not in the vocabulary", key,
                         (long long)id.integer);
    return token_list_add(out, (int32_t)id.integer, err);
}

static bool read_ends(struct tokenizer *t, const struct gguf *g, bool usually_has_bos,
                      struct pawl_error *err) {
    const bool is_pieces = t->vocab.alphabet == VOCAB_PIECES;
    return (!get_flag(g, KEY("add_bos_token"), usually_has_bos) ||
            read_special(&t->prefix, t, g, KEY("bos_token_id"), is_pieces ? USUAL_BOS : -1, err)) &&
           (!get_flag(g, KEY("add_eos_token"), false) ||
            read_special(&t->suffix, t, g, KEY("eos_token_id"), is_pieces ? USUAL_EOS : -1, err));
}

static bool read_byte_level(struct tokenizer *t, const struct gguf *g, struct pawl_error *err) {
    const struct family *f = find_family(g, err);
    if (!f) return false;
    t->normalizer.nfc = get_flag(g, KEY("normalizer.nfc"), f->flags & NFC);
    for (size_t i = 0; i < COUNT_OF(f->patterns) && f->patterns[i]; i++)
        if (!pretokenizer_add(&t->pretokenizer, f->patterns[i], false, (struct split_rule){0}, err))
            return false;

    const struct bpe_options options = {.ignore_merges = f->flags & IGNORE_MERGES};
    return read_tokens(t, g, err) && read_merges(t, g, options, err) &&
           read_ends(t, g, f->flags & ADD_BOS, err);
}

/* ---- SentencePiece ---- */

/* The makers' own code encodes each stretch between control tokens by itself, which gives it a
 * prefix space. Some templates leave that space to the tokenizer, as Llama 2's does, and some write
 * it, as Mistral's do. Adding it where it is missing serves both. */
static bool read_spacing(struct spacing *s, const struct gguf *g, struct pawl_error *err) {
    struct gguf_value scheme;
    if (!get_flag(g, KEY("add_space_prefix"), true))
        scheme = (struct gguf_value){.text = "never", .n_bytes = strlen("never")};
    else if (!gguf_get(g, KEY("metaspace.prepend_scheme"), &scheme))
        scheme = (struct gguf_value){.text = "always", .n_bytes = strlen("always")};
    else if (!require(g, KEY("metaspace.prepend_scheme"), GGUF_STRING, &scheme, err))
        return false;
    if (!spacing_set_scheme(s, scheme.text, scheme.n_bytes, err)) return false;
    if (s->prefix[PLACE_START]) s->prefix[PLACE_START] = PREFIX_ALWAYS;
    return true;
}

/* Leaves `out` alone if the file has none. */
static bool read_scores(float *out, size_t n_tokens, const struct gguf *g, struct pawl_error *err) {
    struct gguf_value scores, score;
    if (!gguf_get(g, KEY("scores"), &scores)) return true;
    bool valid = scores.kind == GGUF_ARRAY && scores.n_items >= n_tokens;
    for (size_t id = 0; valid && id < n_tokens; id++) {
        valid = gguf_next(&scores, &score) && score.kind == GGUF_REAL && !isnan(score.real);
        if (valid) out[id] = (float)score.real;
    }
    return valid ||
           error_set(err, PAWL_BAD_MODEL, KEY("scores") " must hold a number for each token");
}

/* A file that was made from a tokenizer.json has one placeholder for all its scores. */
static bool scores_differ(const struct vocab *v, const float *scores) {
    const float *first = NULL;
    for (int32_t id = 0; (size_t)id < v->n_tokens; id++) {
        if (!vocab_is_ordinary(v, id)) continue;
        if (!first) first = &scores[id];
        if (scores[id] != *first) return true;
    }
    return false;
}

/* Without scores or merges, it is the ids that keep the order in which the pieces were learnt. */
static bool rank_pieces(struct tokenizer *t, const struct gguf *g, float *scores,
                        struct pawl_error *err) {
    struct gguf_value value;
    const bool is_named =
        gguf_get(g, KEY("unknown_token_id"), &value) && value.kind == GGUF_INTEGER;
    const int64_t unknown = is_named ? value.integer : USUAL_UNKNOWN;
    const struct bpe_options options = {.byte_fallback = true,
                                        .has_unknown = vocab_has(&t->vocab, unknown),
                                        .unknown_id = (int32_t)unknown,
                                        .fuse_unknown = true};
    if (!scores_differ(&t->vocab, scores)) {
        if (gguf_get(g, KEY("merges"), &value)) return read_merges(t, g, options, err);
        for (size_t id = 0; id < t->vocab.n_tokens; id++) scores[id] = -(float)id;
    }
    return scores_make_bpe(&t->bpe, &t->vocab, scores, options, err);
}

static bool read_pieces(struct tokenizer *t, const struct gguf *g, struct pawl_error *err) {
    t->vocab.alphabet = VOCAB_PIECES;
    if (!read_spacing(&t->metaspace, g, err) || !read_tokens(t, g, err)) return false;
    float *scores = mem_array(t->vocab.n_tokens, sizeof *scores, err);
    const bool ok =
        scores && read_scores(scores, t->vocab.n_tokens, g, err) && rank_pieces(t, g, scores, err);
    mem_free(scores);
    return ok && read_ends(t, g, true, err);
}

/* ---- Either kind ---- */

static bool read_parts(struct tokenizer *t, const struct gguf *g, struct pawl_error *err) {
    struct gguf_value model;
    if (!require(g, KEY("model"), GGUF_STRING, &model, err)) return false;
    if (equals(&model, "gpt2")) return read_byte_level(t, g, err);
    if (equals(&model, "llama")) return read_pieces(t, g, err);
    const char *kind = equals(&model, "t5")     ? " (Unigram)"
                       : equals(&model, "bert") ? " (WordPiece)"
                                                : "";
    return error_set(err, PAWL_BAD_MODEL,
                     "the tokenizer \"%.*s\"%s is not supported; choose a model whose tokenizer is "
                     "BPE, byte-level (\"gpt2\") or SentencePiece-style (\"llama\")",
                     n_quoted(&model), model.text, kind);
}

bool tokenizer_read_gguf(struct tokenizer *t, const struct checkpoint *c, struct pawl_error *err) {
    return read_parts(t, c->gguf, err) || error_context(err, "%s", c->path);
}
