#include "server/api/unsupported.h"

#include "base/util.h"
#include "server/api/body.h"

#include <string.h>

const struct unsupported unsupported_everywhere[] = {
    {"functions", {"[]"}, "send tools"},
    {"function_call", {"\"auto\"", "\"none\""}, "send tool_choice"},
    {.name = "audio"},
    {"modalities", .harmless = {"[\"text\"]", "[]"}},
    {.name = "web_search_options"},
    {"suffix", .harmless = {"\"\""}},

    /* vLLM's */
    {.name = "allowed_token_ids"},
    {"bad_words", .harmless = {"[]"}},
    {.name = "chat_template"},
    {.name = "guided_choice"},
    {.name = "guided_grammar"},
    {.name = "guided_json"},
    {.name = "guided_regex"},
    {"include_stop_str_in_output", .harmless = {"false"}},
    {.name = "prompt_embeds"},
    {.name = "prompt_logprobs"},
    {"skip_special_tokens", .harmless = {"true"}},
    {"stop_token_ids", .harmless = {"[]"}},
    {.name = "structured_outputs"},
    {.name = "truncate_prompt_tokens"},
    {"use_beam_search", .harmless = {"false"}},

    /* llama.cpp's */
    {"grammar", .harmless = {"\"\""}},
    {.name = "json_schema"},
    {0},
};

static bool is_harmless(const struct unsupported *field, const json_t *value) {
    struct buf text = {0};
    json_write(&text, value);
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(field->harmless) && field->harmless[i]; i++)
        found |= strcmp(buf_text(&text), field->harmless[i]) == 0;
    buf_free(&text);
    return found;
}

bool unsupported_check(const json_t *body, const struct unsupported fields[],
                       struct pawl_error *err) {
    for (const struct unsupported *f = fields; f->name; f++) {
        const json_t *value = body_get(body, f->name);
        if (!value || is_harmless(f, value)) continue;
        if (f->cure) return error_field(err, f->name, "%s is not supported; %s", f->name, f->cure);
        if (!f->harmless[0])
            return error_field(err, f->name, "%s is not supported; leave it out", f->name);
        return error_field(err, f->name, "this %s is not supported; leave it out, or send %s",
                           f->name, f->harmless[0]);
    }
    return true;
}
