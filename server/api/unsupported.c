#include "server/api/unsupported.h"

#include "base/util.h"
#include "server/api/body.h"

#include <string.h>

static const struct unsupported {
    const char *name;
    const char *harmless[2]; /* values, as compact JSON, that ask for what pawl does anyway */
} fields[] = {
    {"response_format", {"{\"type\":\"text\"}", "{}"}},
    {"tool_choice", {"\"auto\"", "\"none\""}},
    {"functions", {"[]"}},
    {"function_call", {"\"auto\"", "\"none\""}},
    {"reasoning_effort", {0}},
    {"audio", {0}},
    {"modalities", {"[\"text\"]", "[]"}},
    {"web_search_options", {0}},
    {"suffix", {"\"\""}},

    /* vLLM's */
    {"allowed_token_ids", {0}},
    {"bad_words", {"[]"}},
    {"chat_template", {0}},
    {"guided_choice", {0}},
    {"guided_grammar", {0}},
    {"guided_json", {0}},
    {"guided_regex", {0}},
    {"include_stop_str_in_output", {"false"}},
    {"prompt_embeds", {0}},
    {"prompt_logprobs", {0}},
    {"skip_special_tokens", {"true"}},
    {"stop_token_ids", {"[]"}},
    {"structured_outputs", {0}},
    {"thinking_token_budget", {0}},
    {"truncate_prompt_tokens", {0}},
    {"use_beam_search", {"false"}},

    /* llama.cpp's */
    {"grammar", {"\"\""}},
    {"json_schema", {0}},
};

/* Members that are null count as absent, here as everywhere. */
static void write_value(struct buf *out, const json_t *value) {
    json_t *copy = json_is_object(value) ? json_copy((json_t *)value) : NULL, *member;
    const char *key;
    json_object_foreach((json_t *)value, key, member) {
        if (json_is_null(member)) json_object_del(copy, key);
    }
    json_write(out, copy ? copy : value);
    json_decref(copy);
}

static bool is_harmless(const struct unsupported *field, const json_t *value) {
    struct buf text = {0};
    write_value(&text, value);
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(field->harmless) && field->harmless[i]; i++)
        found |= strcmp(buf_text(&text), field->harmless[i]) == 0;
    buf_free(&text);
    return found;
}

bool unsupported_check(const json_t *body, struct pawl_error *err) {
    for (const struct unsupported *f = fields; f < fields + COUNT_OF(fields); f++) {
        const json_t *value = body_get(body, f->name);
        if (!value || is_harmless(f, value)) continue;
        if (!f->harmless[0])
            return error_field(err, f->name, "%s is not supported; leave it out", f->name);
        return error_field(err, f->name, "this %s is not supported; leave it out, or send %s",
                           f->name, f->harmless[0]);
    }
    return true;
}
