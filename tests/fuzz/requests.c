/* An input is a byte for the route, one for the chat template, and a request's body. */
#include "base/util.h"
#include "server/api/routes.h"
#include "tests/fuzz/fuzz.h"

/* Besides the model's own template, one whose calls are Python, and are left out of a history. */
#define PYTHON_TEMPLATE "tests/fuzz/python_calls.jinja"

static const struct api_route routes[] = {
    {.read = api_read_chat},       {.read = api_read_completion},   {.read = api_read_response},
    {.read = api_read_message},    {.post = api_post_count_tokens}, {.post = api_post_tokenize},
    {.post = api_post_detokenize},
};

static const struct api_model *model_for(bool python_calls) {
    static struct api_model models[2];
    struct api_model *m = &models[python_calls];
    if (m->engine) return m;
    struct pawl_options options;
    struct pawl_error err;
    pawl_options_init(&options, sizeof options);
    options.model = FUZZ_MODEL;
    options.chat_template = python_calls ? PYTHON_TEMPLATE : NULL;
    options.device = "reference";
    options.draft = "none";
    options.context = 4096;
    options.memory = 64 << 20;
    options.max_batch = options.threads = 1;
    *m = (struct api_model){.engine = pawl_engine_create(&options, &err), .name = "fuzzed"};
    REQUIRE(m->engine);
    pawl_sampling_init(&m->defaults, sizeof m->defaults, m->engine);
    return m;
}

static void post(const struct api_route *route, const struct api_model *model, const json_t *body) {
    struct buf out = {0};
    struct pawl_error err = {0};
    if (fuzz_succeeded(route->post(&out, model, body, &err), &err)) {
        json_t *reply = json_loadb(buf_text(&out), out.n_bytes, JSON_ALLOW_NUL, NULL);
        REQUIRE(json_is_object(reply));
        json_decref(reply);
    }
    buf_free(&out);
}

static void read_request(const struct api_route *route, const struct api_model *model,
                         json_t *body) {
    struct api_request r;
    struct pawl_error err = {0};
    api_request_init(&r, model);
    const bool is_read = route->read(&r, body, &err);
    json_object_clear(body); /* the request must not point into it */
    if (fuzz_succeeded(is_read && api_request_check(&r, &err), &err))
        REQUIRE(r.format && is_below(api_request_n_choices(&r) - 1, API_MAX_CHOICES));
    api_request_free(&r);
}

void fuzz_requests(struct bytes input) {
    const struct api_route *route = &routes[fuzz_byte(&input) % COUNT_OF(routes)];
    const struct api_model *model = model_for(fuzz_byte(&input) % 2);
    json_t *body = fuzz_json(input);
    if (json_is_object(body) && route->post) post(route, model, body);
    if (json_is_object(body) && route->read) read_request(route, model, body);
    json_decref(body);
}
