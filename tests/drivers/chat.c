/* chat MODEL: encodes conversations with a model's tokenizer.
 *
 * Reads an object on stdin. "template" and "special_tokens", if present, replace the model's own.
 * "chats" is an array of objects with the members of struct pawl_chat, the first three as JSON
 * texts. Prints an array with {"ids", "text"} or {"error", "field"} for each. */
#include "runtime/chat/chat.h"
#include "base/mem.h"

#include <stdio.h>

static const char *string_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static json_t *describe(const struct tokenizer *t, const struct token_list *list) {
    json_t *ids = json_array();
    struct buf text = {0};
    for (size_t i = 0; i < list->n_ids; i++) {
        size_t n_bytes;
        const char *bytes = tokenizer_bytes(t, list->ids[i], &n_bytes);
        buf_add(&text, bytes, n_bytes);
        json_array_append_new(ids, json_integer(list->ids[i]));
    }
    json_t *result = json_pack("{so ss%}", "ids", ids, "text", buf_text(&text), text.n_bytes);
    buf_free(&text);
    return result;
}

static json_t *encode(const struct chat *c, const struct tokenizer *t, const json_t *job) {
    const struct pawl_chat conversation = {
        .messages = string_at(job, "messages"),
        .tools = string_at(job, "tools"),
        .template_kwargs = string_at(job, "template_kwargs"),
        .add_generation_prompt = json_is_true(json_object_get(job, "add_generation_prompt")),
        .continue_final_message = json_is_true(json_object_get(job, "continue_final_message"))};
    struct token_list list = {0};
    struct pawl_error err;
    json_t *result = chat_encode(c, &list, &conversation, &err)
                         ? describe(t, &list)
                         : json_pack("{ss ss}", "error", err.message, "field", err.field);
    mem_free(list.ids);
    return result;
}

static bool run(const struct tokenizer *t, struct generation g, const json_t *input,
                struct pawl_error *err) {
    if (string_at(input, "template")) {
        g.chat_template = string_at(input, "template");
        g.chat_template_origin = "the input";
    }
    if (json_object_get(input, "special_tokens"))
        g.special_tokens = json_object_get(input, "special_tokens");
    struct chat *c = chat_create(t, &g, NULL, err);
    if (!c) return false;

    const json_t *jobs = json_object_get(input, "chats");
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(jobs); i++)
        json_array_append_new(results, encode(c, t, json_array_get(jobs, i)));
    json_dumpf(results, stdout, JSON_COMPACT);
    json_decref(results);
    chat_destroy(c);
    return true;
}

int main(int argc, char **argv) {
    struct pawl_error err = {.message = "usage: chat MODEL < INPUT.json"};
    struct generation g = {0};
    json_t *input = argc == 2 ? json_loadf(stdin, 0, NULL) : NULL;
    struct checkpoint *files = input ? checkpoint_open(argv[1], &err) : NULL;
    struct tokenizer *t = files ? tokenizer_create(files, &err) : NULL;
    const bool ok = t && generation_read(&g, files, t, &err) && run(t, g, input, &err);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    generation_free(&g);
    tokenizer_destroy(t);
    checkpoint_close(files);
    json_decref(input);
    return ok ? 0 : 1;
}
