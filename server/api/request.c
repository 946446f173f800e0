#include "server/api/request.h"

#include "base/text.h"
#include "server/api/unsupported.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void api_request_init(struct api_request *r, const struct api_model *model) {
    *r = (struct api_request){.model = model, .n = 1, .sampling = model->defaults};
    pawl_request_options_init(&r->options, sizeof r->options);
    r->options.sampling = &r->sampling;
}

void api_request_free(struct api_request *r) {
    for (int i = 0; i < r->n_prompts; i++) pawl_free(r->prompts[i].tokens.ids);
    pawl_rules_destroy(r->rules);
    arena_free(&r->arena);
}

/* Finds a field, which may be "object.member". *out is NULL if it is absent. */
static bool find_field(const json_t **out, const json_t *body, const char *name,
                       struct pawl_error *err) {
    const char *dot = strchr(name, '.');
    const json_t *object = dot ? NULL : body;
    if (dot) {
        char outer[sizeof err->field];
        snprintf(outer, sizeof outer, "%.*s", (int)(dot - name), name);
        if (!body_typed(&object, body, outer, JSON_OBJECT, err)) return false;
    }
    *out = body_get(object, dot ? dot + 1 : name);
    return true;
}

/* Sets the engine's `setting` from the field `name`. */
static bool read_setting(struct api_request *r, const json_t *body, const char *name,
                         const char *setting, struct pawl_error *err) {
    const json_t *value;
    if (!find_field(&value, body, name, err)) return false;
    if (!value) return true;
    struct buf text = {0};
    json_write(&text, value);
    const bool ok =
        buf_check(&text, err) && pawl_sampling_set(&r->sampling, setting, text.data, err);
    buf_free(&text);
    if (!ok && text_starts_with(err->message, setting))
        return error_field(err, name, "%s%s", name, err->message + strlen(setting));
    return ok;
}

bool api_request_read_limit(struct api_request *r, const json_t *body, const char *name,
                            struct pawl_error *err) {
    return read_setting(r, body, name, "max_tokens", err);
}

static bool read_sampling(struct api_request *r, const json_t *body, struct pawl_error *err) {
    for (int i = 0; pawl_sampling_name(i); i++)
        if (!read_setting(r, body, pawl_sampling_name(i), pawl_sampling_name(i), err)) return false;
    return api_request_read_limit(r, body, "max_completion_tokens", err);
}

/* The server's default gives way where it cannot apply. What the request itself asks for does not.
 */
static bool settle_rewinds(struct api_request *r, const json_t *body, struct pawl_error *err) {
    static const char name[] = "repetition_detection.max_rewinds";
    const json_t *asked;
    if (!find_field(&asked, body, name, err)) return false;
    if (!asked && (r->stream || !r->sampling.repetition_detection.max_pattern_size))
        r->sampling.repetition_rewinds = 0;
    if (!r->stream || !r->sampling.repetition_rewinds) return true;
    return error_field(err, name, "%s cannot go with stream: what is sent cannot be taken back",
                       name);
}

static bool check_name(const char *field, size_t n_bytes, struct pawl_error *err) {
    return n_bytes <= API_MAX_NAME_BYTES ||
           error_field(err, field, "%s has %zu bytes, but at most %d are allowed", field, n_bytes,
                       API_MAX_NAME_BYTES);
}

static bool read_salt(struct api_request *r, const json_t *body, struct pawl_error *err) {
    const json_t *salt = NULL;
    if (!body_typed(&salt, body, "cache_salt", JSON_STRING, err)) return false;
    const size_t n_bytes = json_string_length(salt);
    if (!n_bytes) return true;
    if (!check_name("cache_salt", n_bytes, err)) return false;
    r->options.cache_salt =
        (struct pawl_text){arena_copy(&r->arena, json_string_value(salt), n_bytes, err), n_bytes};
    return r->options.cache_salt.data != NULL;
}

/* The name decides only whose turn it is, so any value will do, a number too. */
bool api_request_read_client(struct api_request *r, const json_t *object, const char *name,
                             struct pawl_error *err) {
    const json_t *value = body_get(object, name);
    if (!value || json_is_word(value, "")) return true;
    struct buf text = {0};
    json_write(&text, value);
    const size_t n_bytes = json_is_string(value) ? json_string_length(value) : text.n_bytes;
    const char *copy = buf_check(&text, err) && check_name(name, n_bytes, err)
                           ? arena_copy(&r->arena, text.data, text.n_bytes, err)
                           : NULL;
    r->options.client = (struct pawl_text){copy, text.n_bytes};
    buf_free(&text);
    return copy != NULL;
}

/* Reads a string or a list of them. An absent field leaves *out and *n_out as they were. */
static bool read_texts(const struct pawl_text **out, size_t *n_out, struct arena *arena,
                       const json_t *body, const char *name, struct pawl_error *err) {
    const json_t *value = body_get(body, name);
    if (!value) return true;
    const size_t n_items = json_is_array(value) ? json_array_size(value) : 1;
    struct pawl_text *texts = arena_array(arena, n_items, sizeof *texts, err);
    if (!texts) return false;
    *out = texts;
    *n_out = 0;

    for (size_t i = 0; i < n_items; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_string(item))
            return body_mismatch(name, "a string or an array of strings", item, err);
        const size_t n_bytes = json_string_length(item);
        if (!n_bytes) continue; /* what a form sends for an empty box */
        const char *copy = arena_copy(arena, json_string_value(item), n_bytes, err);
        if (!copy) return false;
        texts[(*n_out)++] = (struct pawl_text){copy, n_bytes};
    }
    return true;
}

bool api_request_read_stops(struct api_request *r, const json_t *body, const char *name,
                            struct pawl_error *err) {
    if (body_get(body, name)) r->stop_field = name;
    return read_texts(&r->options.stop, &r->options.n_stop, &r->arena, body, name, err);
}

/* The engine checks the ranges. */
static bool read_logit_bias(struct api_request *r, const json_t *body, struct pawl_error *err) {
    const json_t *object = NULL;
    if (!body_typed(&object, body, "logit_bias", JSON_OBJECT, err)) return false;
    if (!object) return true;
    struct pawl_bias *bias = arena_array(&r->arena, json_object_size(object), sizeof *bias, err);
    if (!bias) return false;
    r->options.logit_bias = bias;

    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        const size_t n_digits = strspn(key, "0123456789");
        if (!n_digits || n_digits > 9 || key[n_digits])
            return error_field(err, "logit_bias",
                               "logit_bias must have token ids as its keys, not \"%.40s\"", key);
        if (!json_is_number(value) || fabs(json_number_value(value)) > FLT_MAX)
            return body_mismatch("logit_bias", "a number from -100 to 100 for each id", value, err);
        bias[r->options.n_logit_bias++] =
            (struct pawl_bias){(int32_t)strtol(key, NULL, 10), (float)json_number_value(value)};
    }
    return true;
}

bool api_request_read(struct api_request *r, const json_t *body, struct pawl_error *err) {
    const json_t *any_model = NULL;
    if (!unsupported_check(body, unsupported_everywhere, err) ||
        !body_typed(&any_model, body, "model", JSON_STRING, err) ||
        !body_bool(&r->stream, body, "stream", err))
        return false;
    struct pawl_request_options *opt = &r->options;
    return read_sampling(r, body, err) && settle_rewinds(r, body, err) && read_salt(r, body, err) &&
           api_request_read_client(r, body, "user", err) &&
           api_request_read_client(r, body, "safety_identifier", err) &&
           read_logit_bias(r, body, err) && api_request_read_stops(r, body, "stop", err) &&
           read_texts(&opt->dry_sequence_breakers, &opt->n_dry_sequence_breakers, &r->arena, body,
                      "dry_sequence_breakers", err);
}

bool api_request_add_prompts(struct api_request *r, size_t n_prompts, const char *field,
                             struct pawl_error *err) {
    if (n_prompts * (size_t)r->n > API_MAX_CHOICES)
        return error_field(err, field, "%s has %zu entries, with n = %d; the limit is %d choices",
                           field, n_prompts, r->n, API_MAX_CHOICES);
    r->prompts = arena_array(&r->arena, n_prompts, sizeof *r->prompts, err);
    if (!r->prompts) return false;
    r->n_prompts = (int)n_prompts;
    r->prompt_field = field;
    return true;
}

/* Each prompt counts its choices from 0, so that its replies do not depend on its neighbours. */
struct pawl_request_options api_request_choice(const struct api_request *r, int index) {
    struct pawl_request_options options = r->options;
    options.prompt = &r->prompts[index / r->n].tokens;
    options.choice = index % r->n;
    return options;
}

size_t api_request_bytes(const struct api_request *r) {
    enum { TOKEN_BYTES = 16, BIAS_BYTES = 16, BYTES_PER_STOP_BYTE = 10 };
    size_t n_each = r->options.n_logit_bias * BIAS_BYTES;
    for (size_t i = 0; i < r->options.n_stop; i++)
        n_each += r->options.stop[i].n_bytes * BYTES_PER_STOP_BYTE;
    size_t n_bytes = r->arena.n_bytes + r->n_rules_bytes;
    for (const struct api_prompt *p = r->prompts; p < r->prompts + r->n_prompts; p++)
        n_bytes += (size_t)r->n * (n_each + p->tokens.n_ids * TOKEN_BYTES + p->echo.n_bytes);
    return n_bytes;
}

/* Otherwise it would get a 429, however often it came back. */
static bool fits_queue(const struct api_request *r, struct pawl_error *err) {
    const int most = r->model->max_queue + pawl_engine_info(r->model->engine)->max_batch;
    if (!r->model->max_queue || api_request_n_choices(r) <= most) return true;
    return error_field(err, r->n > 1 ? "n" : r->prompt_field,
                       "the request has %d choices, but the server's --max-batch and --max-queue "
                       "together hold %d",
                       api_request_n_choices(r), most);
}

bool api_request_check(const struct api_request *r, struct pawl_error *err) {
    if (!fits_queue(r, err)) return false;
    for (int i = 0; i < r->n_prompts; i++) {
        const struct pawl_request_options options = api_request_choice(r, i * r->n);
        if (pawl_request_check(r->model->engine, &options, err)) continue;

        /* Agents know an overflow by the opening words of the engine's message, so those stay. */
        const char *cure = err->status == PAWL_CONTEXT_EXCEEDED
                               ? "; shorten it, or start the server with a larger --context"
                               : "";
        if (strcmp(err->field, "prompt") == 0)
            error_format(err, err->status, r->prompt_field, "%s%s", err->message, cure);
        if (strcmp(err->field, "stop") == 0) return body_rename(err, r->stop_field);
        return false;
    }
    return true;
}
