/* read_json.c: a tokenizer from a folder's tokenizer.json, with the added tokens that its
 * tokenizer_config.json lists. */
#include "base/file.h"
#include "base/text.h"
#include "base/util.h"
#include "loader/tokenizer/json_cursor.h"
#include "loader/tokenizer/json_steps.h"

#include <stdlib.h>
#include <string.h>

/* tokenizer.json, with its two large members left in the file. */
struct outline {
    json_t *root, *model; /* all the other members of those two objects */
    struct json_cursor vocab, merges;
    size_t n_merges;
    struct buf text; /* the key or string being read */
};

static bool key_is(const struct outline *o, const char *key) {
    return strcmp(buf_text(&o->text), key) == 0;
}

/* Parses the value at the cursor into `object`, under the key just read. */
static bool keep_member(json_t *object, const struct outline *o, struct json_cursor *c,
                        struct pawl_error *err) {
    const size_t start = c->at;
    json_cursor_skip(c);
    if (!json_cursor_check(c, err) || !buf_check(&o->text, err)) return false;
    json_t *value = json_parse(c->text + start, c->at - start, err);
    if (!value) {
        if (err->status == PAWL_BAD_INPUT) err->status = PAWL_BAD_MODEL;
        return error_context(err, "within \"%s\"", buf_text(&o->text));
    }
    return json_object_set_new_nocheck(object, buf_text(&o->text), value) == 0 ||
           error_no_memory(err);
}

static bool outline_model(struct outline *o, struct json_cursor *c, struct pawl_error *err) {
    json_cursor_open(c, '{');
    while (json_cursor_member(c, &o->text)) {
        if (key_is(o, "vocab")) {
            o->vocab = *c;
            json_cursor_skip(c);
        } else if (key_is(o, "merges")) {
            o->merges = *c;
            o->n_merges = json_cursor_skip(c);
        } else if (!keep_member(o->model, o, c, err)) {
            return false;
        }
    }
    return true;
}

static bool outline_file(struct outline *o, const struct file_map *file, struct pawl_error *err) {
    struct json_cursor c = {.text = file->data ? (const char *)file->data : "",
                            .n_bytes = file->n_bytes};
    if (c.n_bytes >= 3 && memcmp(c.text, "\xef\xbb\xbf", 3) == 0) c.at = 3;
    o->root = json_object();
    o->model = json_object();
    if (!o->root || !o->model) return error_no_memory(err);
    json_cursor_open(&c, '{');
    while (json_cursor_member(&c, &o->text))
        if (!(key_is(o, "model") ? outline_model(o, &c, err) : keep_member(o->root, o, &c, err)))
            return false;
    return json_cursor_check(&c, err) && buf_check(&o->text, err);
}

/* Older files do not name their model. */
static const char *guess_type(const struct outline *o) {
    if (json_object_get(o->model, "unk_id")) return "Unigram";
    return json_object_get(o->model, "max_input_chars_per_word") ? "WordPiece" : NULL;
}

static bool check_model(const struct outline *o, struct pawl_error *err) {
    static const char *const options[] = {"dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix", NULL};
    const char *type = json_string_value(json_object_get(o->model, "type"));
    if (!type && o->vocab.text && !o->merges.text) type = guess_type(o);
    if (type && strcmp(type, "BPE") != 0)
        return error_set(err, PAWL_BAD_MODEL,
                         "the tokenizer model \"%s\" is not supported, and cannot be converted; "
                         "choose a model whose tokenizer is BPE, byte-level or SentencePiece-style",
                         type);
    if (!o->vocab.text || !o->merges.text)
        return error_set(err, PAWL_BAD_MODEL, "model.%s is missing",
                         o->vocab.text ? "merges" : "vocab");
    for (const char *const *key = options; *key; key++) {
        const json_t *value = json_object_get(o->model, *key);
        if (json_string_length(value) > 0 || json_number_value(value) > 0)
            return error_set(err, PAWL_BAD_MODEL, "model.%s is not supported", *key);
    }
    return true;
}

static bool read_vocab(struct tokenizer *t, struct outline *o, struct pawl_error *err) {
    struct json_cursor *c = &o->vocab;
    json_cursor_open(c, '{');
    while (json_cursor_member(c, &o->text)) {
        const int64_t id = json_cursor_count(c);
        if (!json_cursor_check(c, err) || !buf_check(&o->text, err) ||
            !vocab_set(&t->vocab, id, buf_text(&o->text), o->text.n_bytes, err))
            return false;
    }
    return json_cursor_check(c, err);
}

/* Reads "a b" or ["a", "b"], and gives the first form. */
static void read_merge(struct buf *out, struct json_cursor *c) {
    buf_truncate(out, 0);
    if (json_cursor_peek(c) != '[') {
        json_cursor_string(c, out);
        return;
    }
    json_cursor_open(c, '[');
    for (int i = 0; json_cursor_item(c); i++) {
        if (i) buf_add_char(out, ' ');
        json_cursor_string(c, out);
    }
}

static bool read_options(struct bpe_options *out, const struct vocab *v, struct outline *o,
                         struct pawl_error *err) {
    out->ignore_merges = json_is_true(json_object_get(o->model, "ignore_merges"));
    if (v->alphabet == VOCAB_BYTE_LEVEL) return true;
    out->byte_fallback = json_is_true(json_object_get(o->model, "byte_fallback"));
    out->fuse_unknown = json_is_true(json_object_get(o->model, "fuse_unk"));
    const char *unknown = json_string_value(json_object_get(o->model, "unk_token"));
    if (!unknown) return true;

    buf_truncate(&o->text, 0);
    vocab_unspell(v, &o->text, unknown, strlen(unknown));
    out->unknown_id = vocab_find(v, buf_text(&o->text), o->text.n_bytes);
    out->has_unknown = out->unknown_id >= 0;
    return buf_check(&o->text, err) &&
           (out->has_unknown || out->byte_fallback ||
            error_set(err, PAWL_BAD_MODEL, "the unk_token \"%s\" is not in the vocabulary",
                      unknown));
}

static bool read_merges(struct tokenizer *t, struct outline *o, struct pawl_error *err) {
    struct bpe_options options = {0};
    if (!read_options(&options, &t->vocab, o, err) ||
        !bpe_init(&t->bpe, &t->vocab, o->n_merges, options, err))
        return false;
    struct json_cursor *c = &o->merges;
    json_cursor_open(c, '[');
    while (json_cursor_item(c)) {
        read_merge(&o->text, c);
        if (!json_cursor_check(c, err) || !buf_check(&o->text, err)) return false;
        if (text_starts_with(buf_text(&o->text), "#version:")) continue;
        if (!bpe_add_merge(&t->bpe, buf_text(&o->text), o->text.n_bytes, err)) return false;
    }
    return json_cursor_check(c, err);
}

/* A token that is matched together with a prefix space also stands for that space. */
static bool put_normalized(struct tokenizer *t, int64_t id, const char *text, size_t n_bytes,
                           struct added_token token, struct pawl_error *err) {
    struct buf normal = {0}, spare = {0};
    buf_add(&normal, text, n_bytes);
    bool ok = normalizer_run(&t->normalizer, &normal, &spare, PLACE_START, err);
    if (ok && spacing_is_used(&t->normalizer.spacing) && !vocab_has(&t->vocab, id))
        text = normal.data, n_bytes = normal.n_bytes;
    ok = ok && vocab_set_added(&t->vocab, id, text, n_bytes, false, err) &&
         added_put(&t->normalized_tokens, normal.data, normal.n_bytes, token, err);
    buf_free(&normal);
    buf_free(&spare);
    return ok;
}

static bool read_added_token(struct tokenizer *t, int64_t id, const json_t *entry,
                             struct pawl_error *err) {
    const json_t *content = json_object_get(entry, "content");
    const char *text = json_string_value(content);
    const size_t n_bytes = json_string_length(content);
    if (!text)
        return error_set(err, PAWL_BAD_MODEL, "added token %lld has no content", (long long)id);
    if (!n_bytes) return true;
    const struct added_token token = {
        .id = (int32_t)id,
        .is_control = json_is_true(json_object_get(entry, "special")),
        .single_word = json_is_true(json_object_get(entry, "single_word")),
        .lstrip = json_is_true(json_object_get(entry, "lstrip")),
        .rstrip = json_is_true(json_object_get(entry, "rstrip")),
    };

    /* Control tokens are sought in the raw text, so that normalising a text cannot make one. */
    if (!token.is_control && !json_is_false(json_object_get(entry, "normalized")))
        return put_normalized(t, id, text, n_bytes, token, err);
    return vocab_set_added(&t->vocab, id, text, n_bytes, token.is_control, err) &&
           added_put(&t->raw_tokens, text, n_bytes, token, err);
}

/* `configured` is tokenizer_config.json's table by id, or NULL. Its entries take precedence. */
static bool read_added_tokens(struct tokenizer *t, const json_t *listed, json_t *configured,
                              struct pawl_error *err) {
    size_t i;
    json_t *entry;
    json_array_foreach(listed, i, entry) {
        const json_t *id = json_object_get(entry, "id");
        if (!json_is_integer(id))
            return error_set(err, PAWL_BAD_MODEL, "added_tokens[%zu] has no id", i);
        char id_text[24];
        snprintf(id_text, sizeof id_text, "%lld", json_integer_value(id));
        if (json_object_get(configured, id_text)) continue;
        if (!read_added_token(t, json_integer_value(id), entry, err)) return false;
    }
    const char *key;
    json_object_foreach(configured, key, entry) {
        char *end;
        const long long id = strtoll(key, &end, 10);
        if (!read_added_token(t, *key && !*end ? id : -1, entry, err))
            return error_context(err, "entry \"%s\" of tokenizer_config.json", key);
    }
    return true;
}

static bool check_ids(const struct tokenizer *t, const struct token_list *list,
                      struct pawl_error *err) {
    for (size_t i = 0; i < list->n_ids; i++)
        if (!vocab_has(&t->vocab, list->ids[i]))
            return error_set(err, PAWL_BAD_MODEL,
                             "the post_processor adds token %d, which is not in the vocabulary",
                             list->ids[i]);
    return true;
}

static bool read_file(struct tokenizer *t, const char *path, json_t *configured_tokens,
                      struct pawl_error *err) {
    struct file_map file;
    if (!file_map(&file, path, err)) return false;
    struct outline o = {0};
    const bool ok =
        outline_file(&o, &file, err) && check_model(&o, err) && json_steps_read(t, o.root, err) &&
        read_vocab(t, &o, err) &&
        read_added_tokens(t, json_object_get(o.root, "added_tokens"), configured_tokens, err) &&
        vocab_index(&t->vocab, err) && read_merges(t, &o, err) && check_ids(t, &t->prefix, err) &&
        check_ids(t, &t->suffix, err);
    json_decref(o.root);
    json_decref(o.model);
    buf_free(&o.text);
    file_unmap(&file);
    return ok || error_context(err, "%s", path);
}

static void explain_missing(const char *folder, const char *path, struct pawl_error *err) {
    static const char *const others[] = {"tokenizer.model", "tekken.json", "vocab.json"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        char *other = mem_printf(err, "%s/%s", folder, others[i]);
        if (!other) return;
        const bool exists = file_exists(other);
        mem_free(other);
        if (!exists) continue;
        error_set(err, PAWL_BAD_MODEL,
                  "%s is missing, and pawl does not read %s; use a GGUF file, which llama.cpp's "
                  "convert_hf_to_gguf.py can make, or copy tokenizer.json from the base model",
                  path, others[i]);
        return;
    }
    error_set(err, PAWL_BAD_MODEL, "%s is missing; is the download complete?", path);
}

bool tokenizer_read_json(struct tokenizer *t, const char *folder, struct pawl_error *err) {
    char *path = mem_printf(err, "%s/tokenizer.json", folder);
    if (!path) return false;
    json_t *config = NULL;
    if (file_exists(path))
        config = json_parse_optional(folder, "tokenizer_config.json", err);
    else
        explain_missing(folder, path, err);
    const bool ok =
        config && read_file(t, path, json_object_get(config, "added_tokens_decoder"), err);
    json_decref(config);
    mem_free(path);
    return ok;
}
