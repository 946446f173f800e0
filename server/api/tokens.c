/* tokens.c: POST /tokenize and /detokenize, under both vLLM's field names and llama.cpp's, and
 * GET /tokenizer_info. */
#include "server/api/routes.h"

#include "base/utf8.h"
#include "server/api/turn.h"

#include <string.h>

/* vLLM's `prompt` gets the model's BOS unless told otherwise, and llama.cpp's `content` does not.
 */
static bool tokenize_text(struct pawl_tokens *out, const json_t *body,
                          const struct pawl_engine *engine, struct pawl_error *err) {
    const json_t *text = NULL;
    bool add_special = body_get(body, "prompt") != NULL, parse_special = true;
    if (!body_typed(&text, body, "content", JSON_STRING, err) ||
        !body_typed(&text, body, "prompt", JSON_STRING, err) ||
        !body_bool(&add_special, body, "add_special", err) ||
        !body_bool(&add_special, body, "add_special_tokens", err) ||
        !body_bool(&parse_special, body, "parse_special", err))
        return false;
    if (!text) return error_field(err, "prompt", "prompt, content or messages is required");

    const unsigned flags = PAWL_TEXT_BOUNDED | (add_special ? PAWL_TEXT_ADD_SPECIAL : 0) |
                           (parse_special ? PAWL_TEXT_CONTROL : 0);
    return pawl_tokenize(engine, out, json_string_value(text), json_string_length(text), flags,
                         err);
}

static bool tokenize_chat(struct pawl_tokens *out, const json_t *body,
                          const struct pawl_engine *engine, struct pawl_error *err) {
    struct turn t;
    turn_init(&t, engine, "messages");
    const bool ok = api_read_chat_turn(&t, body, err) && turn_tokenize(&t, out, err);
    turn_free(&t);
    return ok;
}

typedef void token_writer(struct buf *out, const struct pawl_engine *engine, int32_t id);

static void write_id(struct buf *out, const struct pawl_engine *engine, int32_t id) {
    (void)engine;
    buf_printf(out, "%d", id);
}

static void write_string(struct buf *out, const struct pawl_engine *engine, int32_t id) {
    size_t n_bytes;
    const char *bytes = pawl_token_bytes(engine, id, &n_bytes);
    json_write_string(out, bytes, n_bytes);
}

/* A piece that is only part of a character is a list of bytes. */
static void write_piece(struct buf *out, const struct pawl_engine *engine, int32_t id) {
    size_t n_bytes;
    const char *bytes = pawl_token_bytes(engine, id, &n_bytes);
    buf_printf(out, "{\"id\":%d,\"piece\":", id);
    if (utf8_valid(bytes, n_bytes)) {
        json_write_string(out, bytes, n_bytes);
    } else {
        for (size_t i = 0; i < n_bytes; i++)
            buf_printf(out, "%c%d", i ? ',' : '[', (unsigned char)bytes[i]);
        buf_add_char(out, ']');
    }
    buf_add_char(out, '}');
}

static void write_list(struct buf *out, const char *name, const struct pawl_tokens *tokens,
                       const struct pawl_engine *engine, token_writer *write) {
    buf_printf(out, ",\"%s\":[", name);
    for (size_t i = 0; i < tokens->n_ids; i++) {
        if (i) buf_add_char(out, ',');
        write(out, engine, tokens->ids[i]);
    }
    buf_add_char(out, ']');
}

bool api_post_tokenize(struct buf *out, const struct api_model *model, const json_t *body,
                       struct pawl_error *err) {
    const struct pawl_engine *engine = model->engine;
    struct pawl_tokens tokens = {0};
    bool with_pieces = false, with_strings = false;
    if (!body_bool(&with_pieces, body, "with_pieces", err) ||
        !body_bool(&with_strings, body, "return_token_strs", err) ||
        !(body_get(body, "messages") ? tokenize_chat : tokenize_text)(&tokens, body, engine, err))
        return false;

    buf_printf(out, "{\"count\":%zu,\"max_model_len\":%d", tokens.n_ids,
               pawl_engine_info(engine)->context);
    write_list(out, "tokens", &tokens, engine, with_pieces ? write_piece : write_id);
    if (with_strings) write_list(out, "token_strs", &tokens, engine, write_string);
    buf_add_char(out, '}');
    pawl_free(tokens.ids);
    return true;
}

static bool check_text_size(const struct pawl_tokens *tokens, const struct pawl_engine *engine,
                            struct pawl_error *err) {
    enum { MAX_TEXT_BYTES = 16 << 20 };
    size_t n_total = 0;
    for (size_t i = 0, n_bytes; i < tokens->n_ids; i++, n_total += n_bytes)
        pawl_token_bytes(engine, tokens->ids[i], &n_bytes);
    return n_total <= MAX_TEXT_BYTES ||
           error_field(err, "tokens", "tokens stand for %zu bytes, but at most %d are allowed",
                       n_total, MAX_TEXT_BYTES);
}

bool api_post_detokenize(struct buf *out, const struct api_model *model, const json_t *body,
                         struct pawl_error *err) {
    const json_t *list = body_get(body, "tokens");
    if (!list) return error_field(err, "tokens", "tokens is required");
    struct pawl_tokens tokens = {0};
    char *text = NULL;
    size_t n_bytes;
    if (body_token_ids(&tokens, list, "tokens", model->engine, err) &&
        check_text_size(&tokens, model->engine, err))
        text = pawl_detokenize(model->engine, &n_bytes, tokens.ids, tokens.n_ids, PAWL_TEXT_CONTROL,
                               err);
    pawl_free(tokens.ids);
    if (!text) return false;

    buf_add_string(out, "{\"prompt\":");
    json_write_string(out, text, n_bytes);
    buf_add_string(out, ",\"content\":");
    json_write_string(out, text, n_bytes);
    buf_add_char(out, '}');
    pawl_free(text);
    return true;
}

static void write_member(struct buf *out, const char *name, const char *text) {
    buf_printf(out, ",\"%s\":", name);
    if (text)
        json_write_string(out, text, strlen(text));
    else
        buf_add_string(out, "null");
}

void api_get_tokenizer_info(struct buf *out, const struct api_model *model) {
    static const char *const names[] = {"bos_token", "eos_token", "pad_token", "unk_token", NULL};
    const struct pawl_info *info = pawl_engine_info(model->engine);
    buf_printf(out, "{\"vocab_size\":%d,\"model_max_length\":%d", info->vocab_size, info->context);
    for (int i = 0; names[i]; i++)
        write_member(out, names[i], pawl_special_token(model->engine, names[i]));
    write_member(out, "chat_template", pawl_chat_template(model->engine));
    buf_add_char(out, '}');
}
