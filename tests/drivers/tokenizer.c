/* Prints what pawl makes of a model's tokenizer, as JSON.
 *
 *   tokenizer MODEL encode           the ids of each text in the JSON array on stdin
 *   tokenizer MODEL encode-special   the same, with add_special
 *   tokenizer MODEL tokens           each token's bytes in hex, with a ! before a control token's
 *   tokenizer MODEL generation       the members of struct generation */
#include "base/file.h"
#include "loader/generation.h"

#include <stdio.h>
#include <string.h>

static json_t *id_array(const int32_t *ids, size_t n_ids) {
    json_t *array = json_array();
    for (size_t i = 0; i < n_ids; i++) json_array_append_new(array, json_integer(ids[i]));
    return array;
}

static json_t *encode(const struct tokenizer *t, bool add_special, struct pawl_error *err) {
    struct buf input = {0};
    json_t *texts = file_read(&input, "/dev/stdin", err)
                        ? json_parse(buf_text(&input), input.n_bytes, err)
                        : NULL;
    json_t *results = json_array();
    struct token_list list = {0};
    bool ok = texts != NULL;
    for (size_t i = 0; ok && i < json_array_size(texts); i++) {
        const json_t *text = json_array_get(texts, i);
        const struct tokenizer_input in = {.text = json_string_value(text),
                                           .n_bytes = json_string_length(text),
                                           .add_special = add_special};
        list.n_ids = 0;
        ok = tokenizer_encode(t, &list, &in, err);
        json_array_append_new(results, id_array(list.ids, list.n_ids));
    }
    mem_free(list.ids);
    json_decref(texts);
    buf_free(&input);
    if (ok) return results;
    json_decref(results);
    return NULL;
}

static json_t *list_tokens(const struct tokenizer *t) {
    json_t *tokens = json_array();
    for (int32_t id = 0; id < tokenizer_size(t); id++) {
        size_t n_bytes;
        const char *bytes = tokenizer_bytes(t, id, &n_bytes);
        struct buf hex = {0};
        if (tokenizer_is_control(t, id)) buf_add_char(&hex, '!');
        for (size_t i = 0; i < n_bytes; i++) buf_printf(&hex, "%02x", (uint8_t)bytes[i]);
        json_array_append_new(tokens, json_string(buf_text(&hex)));
        buf_free(&hex);
    }
    return tokens;
}

static json_t *describe_generation(const struct checkpoint *c, const struct tokenizer *t,
                                   struct pawl_error *err) {
    struct generation g;
    json_t *result = NULL;
    if (generation_read(&g, c, t, err))
        result =
            json_pack("{ss? ss? sO sO so}", "chat_template", g.chat_template, "tool_chat_template",
                      g.tool_chat_template, "special_tokens", g.special_tokens, "sampling",
                      g.sampling, "end_tokens", id_array(g.end_tokens, (size_t)g.n_end_tokens));
    generation_free(&g);
    return result;
}

static json_t *run(const char *command, const struct checkpoint *c, const struct tokenizer *t,
                   struct pawl_error *err) {
    if (strcmp(command, "tokens") == 0) return list_tokens(t);
    if (strcmp(command, "generation") == 0) return describe_generation(c, t, err);
    return encode(t, strcmp(command, "encode-special") == 0, err);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: tokenizer MODEL encode|encode-special|tokens|generation\n", stderr);
        return 2;
    }
    struct pawl_error err = {0};
    struct checkpoint *c = checkpoint_open(argv[1], &err);
    struct tokenizer *t = c ? tokenizer_create(c, &err) : NULL;
    json_t *result = t ? run(argv[2], c, t, &err) : NULL;
    const bool ok = result && json_dumpf(result, stdout, JSON_COMPACT) == 0;
    if (!ok) fprintf(stderr, "%s\n", err.message);
    json_decref(result);
    tokenizer_destroy(t);
    checkpoint_close(c);
    return ok ? 0 : 1;
}
