/* completions.c: reads a request to POST /v1/completions. */
#include "base/text.h"
#include "server/api/chunks.h"
#include "server/api/routes.h"
#include "server/api/turn.h"
#include "server/api/unsupported.h"

struct prompt_options {
    bool echo, add_special;
};

/* Follows the tokens through the echo for as long as the two agree but for spaces. A SentencePiece-
 * style vocabulary adds those, always at the start of a run, and also reads U+2581 as one. */
static void find_prefix_spaces(struct api_prompt *p, const struct pawl_engine *engine) {
    const char *at = p->echo.data, *end = at + p->echo.n_bytes;
    size_t run_start = 0; /* the token with the first of the latest spaces */
    char previous = 0;
    for (size_t i = p->n_added_tokens; i < p->tokens.n_ids; i++) {
        size_t n_bytes;
        const char *bytes = pawl_token_bytes(engine, p->tokens.ids[i], &n_bytes);
        for (const char *c = bytes; c < bytes + n_bytes; previous = *c++) {
            if (*c == ' ' && previous != ' ') run_start = i;
            if (at < end && *at == *c)
                at++;
            else if (*c != ' ')
                return;
            else if (text_starts_with(at, "\u2581"))
                at += strlen("\u2581");
            else
                p->has_prefix_space[run_start] = true;
        }
    }
}

static bool set_echo(struct api_request *r, struct api_prompt *p, const char *text, size_t n_bytes,
                     struct pawl_error *err) {
    p->echo = (struct pawl_text){arena_copy(&r->arena, text, n_bytes, err), n_bytes};
    p->has_prefix_space = arena_array(&r->arena, p->tokens.n_ids, sizeof(bool), err);
    if (!p->echo.data || !p->has_prefix_space) return false;
    find_prefix_spaces(p, r->model->engine);
    return true;
}

/* What the model puts before a text is what it makes of no text at all. */
static bool count_added_tokens(struct api_prompt *p, const struct pawl_engine *engine,
                               struct pawl_error *err) {
    struct pawl_tokens added = {0};
    if (!pawl_tokenize(engine, &added, "", 0, PAWL_TEXT_ADD_SPECIAL, err)) return false;
    size_t n = 0;
    while (n < added.n_ids && n < p->tokens.n_ids && added.ids[n] == p->tokens.ids[n]) n++;
    p->n_added_tokens = n;
    pawl_free(added.ids);
    return true;
}

static bool read_text_prompt(struct api_request *r, struct api_prompt *p, const json_t *value,
                             struct prompt_options options, struct pawl_error *err) {
    const char *text = json_string_value(value);
    const size_t n_bytes = json_string_length(value);
    const unsigned flags =
        PAWL_TEXT_BOUNDED | PAWL_TEXT_CONTROL | (options.add_special ? PAWL_TEXT_ADD_SPECIAL : 0);
    if (!pawl_tokenize(r->model->engine, &p->tokens, text, n_bytes, flags, err)) return false;
    if (!options.echo) return true;
    return (!options.add_special || count_added_tokens(p, r->model->engine, err)) &&
           set_echo(r, p, text, n_bytes, err);
}

static bool read_id_prompt(struct api_request *r, struct api_prompt *p, const json_t *value,
                           struct prompt_options options, struct pawl_error *err) {
    const struct pawl_engine *engine = r->model->engine;
    if (!body_token_ids(&p->tokens, value, "prompt", engine, err)) return false;

    /* A prompt that is too long will be refused, and its text could be huge. */
    if (!options.echo || p->tokens.n_ids > (size_t)pawl_engine_info(engine)->context) return true;
    size_t n_bytes;
    char *text =
        pawl_detokenize(engine, &n_bytes, p->tokens.ids, p->tokens.n_ids, PAWL_TEXT_CONTROL, err);
    const bool ok = text && set_echo(r, p, text, n_bytes, err);
    pawl_free(text);
    return ok;
}

static bool read_prompt(struct api_request *r, struct api_prompt *p, const json_t *value,
                        struct prompt_options options, struct pawl_error *err) {
    if (json_string_length(value)) return read_text_prompt(r, p, value, options, err);
    if (json_array_size(value)) return read_id_prompt(r, p, value, options, err);
    return body_mismatch("prompt", "a text, a list of token ids or a list of either, none empty",
                         value, err);
}

static bool read_prompts(struct api_request *r, const json_t *body, struct prompt_options options,
                         struct pawl_error *err) {
    const json_t *value = body_get(body, "prompt"), *first = json_array_get(value, 0);
    if (!value) return error_field(err, "prompt", "prompt is required");
    const bool is_batch = json_is_string(first) || json_is_array(first);
    if (!api_request_add_prompts(r, is_batch ? json_array_size(value) : 1, "prompt", err))
        return false;
    for (int i = 0; i < r->n_prompts; i++) {
        const json_t *item = is_batch ? json_array_get(value, (size_t)i) : value;
        if (!read_prompt(r, &r->prompts[i], item, options, err)) return false;

        /* The check refuses this one, so the rest need not be read. */
        if (r->prompts[i].tokens.n_ids > (size_t)pawl_engine_info(r->model->engine)->context)
            return api_request_check(r, err);
    }
    return true;
}

/* A completion is all answer, so it needs rules only for a schema. */
static bool read_rules(struct api_request *r, const json_t *body, struct pawl_error *err) {
    struct turn t;
    turn_init(&t, r->model->engine, "prompt");
    t.rules.is_chat = false;
    const bool ok =
        turn_read_response_format(&t, body, err) && (!t.schema || turn_make_rules(&t, r, err));
    turn_free(&t);
    return ok;
}

static const struct unsupported unsupported[] = {
    {"tool_choice", .harmless = {"\"auto\"", "\"none\""}},
    {.name = "reasoning_effort"},
    {"thinking_token_budget", .harmless = {"-1"}},
    {0},
};

bool api_read_completion(struct api_request *out, const json_t *body, struct pawl_error *err) {
    out->format = &completions_format;
    struct prompt_options options = {.add_special = true};
    if (!unsupported_check(body, unsupported, err) || !api_request_read(out, body, err) ||
        !chunks_read(out, body, err) || !body_bool(&options.echo, body, "echo", err) ||
        !body_bool(&options.add_special, body, "add_special_tokens", err))
        return false;

    /* Clients that share code with chat say false for "none". */
    if (!json_is_false(body_get(body, "logprobs")) &&
        !body_int(&out->options.logprobs, body, "logprobs", 0, PAWL_MAX_TOP_LOGPROBS, err))
        return false;
    if (options.echo) out->options.prompt_logprobs = out->options.logprobs;
    return read_prompts(out, body, options, err) && read_rules(out, body, err);
}
