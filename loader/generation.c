#include "loader/generation.h"

#include "base/file.h"
#include "base/text.h"
#include "base/utf8.h"
#include "base/util.h"

#include <math.h>
#include <string.h>

/* Control tokens that end a turn or a text in every model that has them. Configurations often name
 * only one of a model's two. */
static const char *const usual_end_tokens[] = {
    "<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>",       "<|eot|>",
    "<|eom|>",    "<end_of_turn>", "<|return|>", "<|call|>",   "<｜end▁of▁sentence｜>",
};

static const struct {
    const char *name; /* in struct pawl_sampling and in generation_config.json */
    const char *gguf_key;
} sampling_settings[] = {
    {"temperature", "general.sampling.temp"},
    {"top_k", "general.sampling.top_k"},
    {"top_p", "general.sampling.top_p"},
    {"min_p", "general.sampling.min_p"},
    {"repetition_penalty", "general.sampling.penalty_repeat"},
    {"presence_penalty", NULL},
    {"frequency_penalty", NULL},
};

static const struct {
    const char *gguf_key;
    const char *name; /* as templates know it, or NULL */
    bool ends_reply;
} gguf_tokens[] = {
    {"tokenizer.ggml.bos_token_id", "bos_token", false},
    {"tokenizer.ggml.eos_token_id", "eos_token", true},
    {"tokenizer.ggml.eot_token_id", NULL, true},
    {"tokenizer.ggml.eom_token_id", NULL, true},
    {"tokenizer.ggml.unknown_token_id", "unk_token", false},
    {"tokenizer.ggml.seperator_token_id", "sep_token", false}, /* the format's own spelling */
    {"tokenizer.ggml.padding_token_id", "pad_token", false},
    {"tokenizer.ggml.mask_token_id", "mask_token", false},
};

struct reader {
    struct generation *out;
    const struct checkpoint *checkpoint;
    const struct tokenizer *tokenizer;
    struct pawl_error *err;
};

/* Takes over `value`, which is NULL if it could not be made. */
static bool put(const struct reader *r, json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0 || error_no_memory(r->err);
}

static bool bad_value(const struct reader *r, const char *name, const char *wanted) {
    return error_set(r->err, PAWL_BAD_MODEL, "%s: %s must be %s", r->checkpoint->path, name,
                     wanted);
}

static bool is_token(const struct reader *r, int64_t id) {
    return id >= 0 && id < tokenizer_size(r->tokenizer);
}

/* Ignores an id outside the vocabulary: files write -1 for none. */
static bool add_end_token(const struct reader *r, int64_t id) {
    struct generation *g = r->out;
    if (!is_token(r, id)) return true;
    for (int i = 0; i < g->n_end_tokens; i++)
        if (g->end_tokens[i] == id) return true;
    if (g->n_end_tokens == GENERATION_MAX_END_TOKENS)
        return error_set(r->err, PAWL_BAD_MODEL, "%s: the model has more than %d end tokens",
                         r->checkpoint->path, GENERATION_MAX_END_TOKENS);
    g->end_tokens[g->n_end_tokens++] = (int32_t)id;
    return true;
}

static bool add_usual_end_tokens(const struct reader *r) {
    for (size_t i = 0; i < COUNT_OF(usual_end_tokens); i++) {
        const size_t n_bytes = strlen(usual_end_tokens[i]);
        struct text_span where;
        const int32_t id =
            tokenizer_find_control(r->tokenizer, usual_end_tokens[i], n_bytes, &where);
        if (id >= 0 && where.n_bytes == n_bytes && !add_end_token(r, id)) return false;
    }
    return true;
}

/* Sets one of the two templates, unless an earlier source has. An empty one counts as none. */
static bool offer_template(const struct reader *r, const char **slot, const char *text,
                           size_t n_bytes) {
    if (*slot || !n_bytes) return true;
    if (memchr(text, '\0', n_bytes)) return bad_value(r, "the chat template", "text with no NUL");
    *slot = arena_copy(&r->out->memory, text, n_bytes, r->err);
    return *slot != NULL;
}

/* ---- GGUF ---- */

static bool read_gguf_template(const struct reader *r, const char **slot, const char *key) {
    struct gguf_value value;
    if (!gguf_get(r->checkpoint->gguf, key, &value)) return true;
    if (value.kind != GGUF_STRING) return bad_value(r, key, "a string");
    return offer_template(r, slot, value.text, value.n_bytes);
}

static bool read_gguf_tokens(const struct reader *r) {
    for (size_t i = 0; i < COUNT_OF(gguf_tokens); i++) {
        struct gguf_value id;
        if (!gguf_get(r->checkpoint->gguf, gguf_tokens[i].gguf_key, &id)) continue;
        if (id.kind != GGUF_INTEGER) return bad_value(r, gguf_tokens[i].gguf_key, "an integer");
        if (!is_token(r, id.integer)) continue;
        if (gguf_tokens[i].ends_reply && !add_end_token(r, id.integer)) return false;

        size_t n_bytes;
        const char *text = tokenizer_bytes(r->tokenizer, (int32_t)id.integer, &n_bytes);
        if (gguf_tokens[i].name && n_bytes && utf8_valid(text, n_bytes) &&
            !put(r, r->out->special_tokens, gguf_tokens[i].name, json_stringn(text, n_bytes)))
            return false;
    }
    return true;
}

static bool read_gguf_sampling(const struct reader *r) {
    for (size_t i = 0; i < COUNT_OF(sampling_settings); i++) {
        const char *key = sampling_settings[i].gguf_key;
        struct gguf_value value;
        if (!key || !gguf_get(r->checkpoint->gguf, key, &value)) continue;
        const bool is_integer = value.kind == GGUF_INTEGER;
        if (!is_integer && (value.kind != GGUF_REAL || !isfinite(value.real)))
            return bad_value(r, key, "a number");
        if (!put(r, r->out->sampling, sampling_settings[i].name,
                 is_integer ? json_integer(value.integer) : json_real(value.real)))
            return false;
    }
    return true;
}

static bool read_gguf(const struct reader *r) {
    struct generation *g = r->out;
    g->chat_template_origin = "tokenizer.chat_template";
    g->tool_chat_template_origin = "tokenizer.chat_template.tool_use";
    return read_gguf_template(r, &g->chat_template, g->chat_template_origin) &&
           read_gguf_template(r, &g->tool_chat_template, g->tool_chat_template_origin) &&
           read_gguf_tokens(r) && read_gguf_sampling(r);
}

/* ---- Folders ---- */

static bool is_given(const json_t *value) { return value && !json_is_null(value); }

/* Credits the file that has just been read with the templates that have no origin yet. */
static void note_origin(struct generation *g, const char *name) {
    if (g->chat_template && !g->chat_template_origin) g->chat_template_origin = name;
    if (g->tool_chat_template && !g->tool_chat_template_origin) g->tool_chat_template_origin = name;
}

/* Calls `read` on a JSON file of the folder. A missing file reads as an empty object. */
static bool read_json_file(const struct reader *r, const char *name,
                           bool (*read)(const struct reader *r, json_t *file)) {
    json_t *file = json_parse_optional(r->checkpoint->path, name, r->err);
    const bool ok = file && read(r, file);
    note_origin(r->out, name);
    json_decref(file);
    return ok;
}

static bool read_template_file(const struct reader *r, const char **slot, const char *name) {
    char *path = mem_printf(r->err, "%s/%s", r->checkpoint->path, name);
    struct file_map file = {0};
    const bool ok = path && (!file_exists(path) || file_map(&file, path, r->err)) &&
                    offer_template(r, slot, (const char *)file.data, file.n_bytes);
    note_origin(r->out, name);
    file_unmap(&file);
    mem_free(path);
    return ok;
}

static bool offer_json_template(const struct reader *r, const char *name, const json_t *text) {
    if (!name || !json_is_string(text))
        return bad_value(r, "chat_template", "a string, or a list of names and templates");
    const char **slot = strcmp(name, "default") == 0    ? &r->out->chat_template
                        : strcmp(name, "tool_use") == 0 ? &r->out->tool_chat_template
                                                        : NULL;
    return !slot || offer_template(r, slot, json_string_value(text), json_string_length(text));
}

static bool read_template_member(const struct reader *r, json_t *file) {
    const json_t *value = json_object_get(file, "chat_template");
    if (r->out->chat_template || !is_given(value)) return true;
    if (!json_is_array(value)) return offer_json_template(r, "default", value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *entry = json_array_get(value, i);
        if (!offer_json_template(r, json_string_value(json_object_get(entry, "name")),
                                 json_object_get(entry, "template")))
            return false;
    }
    return true;
}

/* Takes each member whose name ends in _token, and that is a string or has one as its content. */
static bool read_special_tokens(const struct reader *r, json_t *object) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        json_t *text = json_is_object(value) ? json_object_get(value, "content") : value;
        if (text_ends_with(key, "_token") && json_is_string(text) &&
            !put(r, r->out->special_tokens, key, json_incref(text)))
            return false;
    }
    return true;
}

static bool read_tokenizer_config(const struct reader *r, json_t *config) {
    if (!read_template_member(r, config)) return false;
    note_origin(r->out, "tokenizer_config.json");

    /* As in transformers, special_tokens_map.json counts only beside the older form of config. */
    return read_special_tokens(r, config) &&
           read_special_tokens(r, json_object_get(config, "extra_special_tokens")) &&
           (json_object_get(config, "added_tokens_decoder") ||
            read_json_file(r, "special_tokens_map.json", read_special_tokens));
}

static bool add_named_end_token(const struct reader *r) {
    const json_t *text = json_object_get(r->out->special_tokens, "eos_token");
    const struct tokenizer_input in = {.text = json_string_value(text),
                                       .n_bytes = json_string_length(text)};
    struct token_list list = {0};
    const bool ok = tokenizer_encode(r->tokenizer, &list, &in, r->err) &&
                    (list.n_ids != 1 || add_end_token(r, list.ids[0]));
    mem_free(list.ids);
    return ok;
}

static bool read_end_ids(const struct reader *r, const json_t *config) {
    const json_t *value = json_object_get(config, "eos_token_id");
    const size_t n_ids = json_is_array(value) ? json_array_size(value) : is_given(value);
    for (size_t i = 0; i < n_ids; i++) {
        const json_t *id = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_integer(id))
            return bad_value(r, "eos_token_id", "an integer or a list of them");
        if (!add_end_token(r, json_integer_value(id))) return false;
    }
    return true;
}

static bool read_generation_config(const struct reader *r, json_t *config) {
    for (size_t i = 0; i < COUNT_OF(sampling_settings); i++) {
        const char *name = sampling_settings[i].name;
        json_t *value = json_object_get(config, name);
        if (!is_given(value)) continue;
        if (!json_is_number(value)) return bad_value(r, name, "a number in generation_config.json");
        if (!put(r, r->out->sampling, name, json_incref(value))) return false;
    }
    const bool is_greedy = json_is_false(json_object_get(config, "do_sample"));
    return (!is_greedy || put(r, r->out->sampling, "temperature", json_integer(0))) &&
           read_end_ids(r, config);
}

static bool read_folder(const struct reader *r) {
    struct generation *g = r->out;
    const json_t *config = r->checkpoint->config;
    return read_template_file(r, &g->chat_template, "chat_template.jinja") &&
           read_template_file(r, &g->tool_chat_template,
                              "additional_chat_templates/tool_use.jinja") &&
           read_json_file(r, "tokenizer_config.json", read_tokenizer_config) &&
           (g->chat_template || read_json_file(r, "chat_template.json", read_template_member)) &&
           read_json_file(r, "generation_config.json", read_generation_config) &&
           add_named_end_token(r) && read_end_ids(r, config) &&
           read_end_ids(r, json_object_get(config, "text_config"));
}

bool generation_read(struct generation *out, const struct checkpoint *c, const struct tokenizer *t,
                     struct pawl_error *err) {
    *out = (struct generation){.special_tokens = json_object(), .sampling = json_object()};
    if (!out->special_tokens || !out->sampling) return error_no_memory(err);
    if (c->synthetic) return true;
    const struct reader r = {out, c, t, err};
    return (c->gguf ? read_gguf(&r) : read_folder(&r)) && add_usual_end_tokens(&r);
}

void generation_free(struct generation *g) {
    json_decref(g->special_tokens);
    json_decref(g->sampling);
    arena_free(&g->memory);
    *g = (struct generation){0};
}
