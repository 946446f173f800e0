/* faulty_engine MODEL [OPTION=VALUE...]   uses the C API as the lines on stdin say:
 *
 *   create, destroy            the engine
 *   ask MAX_TOKENS KIND...     runs a request of each kind in `jobs`, all at once
 *
 * Each is answered by a line of outcomes with tabs between, each "STATUS|MESSAGE|WHAT CAME".
 * Nothing here allocates, so every refused call is the library's. */
#include "base/util.h"
#include "runtime/settings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define USER(text) "[{\"role\": \"user\", \"content\": \"" text "\"}]"
#define FIVE_TIMES(text) text text text text text

static const char tools[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"get_weather\", \"strict\": true,"
    " \"description\": \"Get the weather in a city.\", \"parameters\": {\"type\": \"object\","
    " \"properties\": {\"city\": {\"type\": \"string\"}}, \"required\": [\"city\"],"
    " \"additionalProperties\": false}}}]";

static const char schema[] =
    "{\"type\": \"object\", \"required\": [\"n\", \"code\"], \"properties\": {"
    " \"n\": {\"type\": \"integer\", \"minimum\": 3, \"maximum\": 120},"
    " \"code\": {\"type\": \"string\", \"pattern\": \"^[a-f]{2}-\\\\d$\"},"
    " \"tags\": {\"type\": \"array\", \"items\": {\"enum\": [\"a\", 1.5, null]}, \"maxItems\": "
    "2}}}";

static const struct job {
    const char *kind, *messages, *tools, *schema;
    bool has_extras; /* samplers, stop strings, and the prompt's logprobs */
} jobs[] = {
    {"brief", .messages = NULL},
    {"plain", .messages = USER("Count from 17 to 52.")},
    {"long", .messages = USER("Repeat:" FIVE_TIMES(FIVE_TIMES(" owl lamp river honey brave")))},
    {"extras", .messages = USER("Count from 1 to 9. Caf\\u00e9 e\\u0301"), .has_extras = true},
    {"tools", .messages = USER("What is the weather in Oslo?"), .tools = tools},
    {"schema", .messages = USER("Count from 3 to 5."), .schema = schema},
};

struct outcome {
    struct pawl_error error;
    char text[1 << 15];
    size_t n_bytes;
};

struct run {
    struct outcome outcome;
    struct pawl_tokens prompt;
    struct pawl_rules *rules;
    struct pawl_request *request;
};

__attribute__((format(printf, 2, 3))) static void note(struct outcome *o, const char *format, ...) {
    va_list args;
    va_start(args, format);
    o->n_bytes +=
        (size_t)vsnprintf(o->text + o->n_bytes, sizeof o->text - o->n_bytes, format, args);
    va_end(args);
    if (o->n_bytes >= sizeof o->text) abort();
}

static void note_bytes(struct outcome *o, const char *text, size_t n_bytes) {
    for (size_t i = 0; i < n_bytes; i++) note(o, (uint8_t)text[i] < ' ' ? "^%d" : "%c", text[i]);
}

static void print(const struct outcome *o, bool ok, char end) {
    printf("%d|%s|%s%c", ok ? PAWL_OK : (int)o->error.status, ok ? "" : o->error.message, o->text,
           end);
}

static void on_event(void *outcome, const struct pawl_event *event) {
    if (event->kind != PAWL_EVENT_END) note(outcome, " %d=%a", event->token, event->logprob);
    for (int i = 0; i < event->n_top; i++) note(outcome, ",%d", event->top[i].token);
    if (event->error) return; /* it brings what was held back, as the end of a cancelled one does */
    for (int i = 0; i < event->n_parts; i++) {
        note(outcome, " %d:", event->parts[i].kind);
        note_bytes(outcome, event->parts[i].text, event->parts[i].n_bytes);
    }
}

static bool make_prompt(struct run *r, const struct job *job, const struct pawl_engine *engine) {
    struct pawl_error *err = &r->outcome.error;
    struct pawl_chat chat;
    pawl_chat_init(&chat, sizeof chat);
    chat.messages = job->messages;
    chat.tools = job->tools;
    if (job->messages ? !pawl_tokenize_chat(engine, &r->prompt, &chat, err)
                      : !pawl_tokenize(engine, &r->prompt, "1, 2", 4, PAWL_TEXT_ADD_SPECIAL, err))
        return false;
    size_t n_bytes;
    char *text =
        pawl_detokenize(engine, &n_bytes, r->prompt.ids, r->prompt.n_ids, PAWL_TEXT_CONTROL, err);
    if (text) note_bytes(&r->outcome, text, n_bytes);
    pawl_free(text);
    return text != NULL;
}

static bool make_rules(struct run *r, const struct job *job, const struct pawl_engine *engine) {
    if (!job->tools && !job->schema) return true;
    struct pawl_rules_options options;
    pawl_rules_options_init(&options, sizeof options);
    options.tools = job->tools;
    options.tool_choice = job->tools ? PAWL_TOOLS_REQUIRED : PAWL_TOOLS_AUTO;
    options.max_tool_call_repeats = 1;
    options.json_schema = job->schema;
    r->rules = pawl_rules_create(engine, &options, &r->outcome.error);
    return r->rules != NULL;
}

static void submit(struct run *r, const struct job *job, int max_tokens,
                   struct pawl_engine *engine) {
    if (!make_prompt(r, job, engine) || !make_rules(r, job, engine)) return;
    struct pawl_sampling sampling;
    pawl_sampling_init(&sampling, sizeof sampling, engine);
    sampling.seed = 1;
    sampling.max_tokens = max_tokens;
    struct pawl_request_options options;
    pawl_request_options_init(&options, sizeof options);
    options.prompt = &r->prompt;
    options.sampling = &sampling;
    options.rules = r->rules;
    options.logprobs = 2;
    options.callback = on_event;
    options.user = &r->outcome;
    if (job->has_extras) {
        static const struct pawl_text stop[] = {{", 4", 3}, {"never", 5}};
        static const struct pawl_bias bias = {20, -1};
        sampling.presence_penalty = sampling.dry_multiplier = sampling.lz_penalty = 0.1f;
        sampling.repetition_detection.max_pattern_size = sampling.repetition_detection.min_count =
            3;
        sampling.repetition_rewinds = options.rewind_snapshots = options.prompt_logprobs = 1;
        options.stop = stop;
        options.n_stop = COUNT_OF(stop);
        options.logit_bias = &bias;
        options.n_logit_bias = 1;
    }
    r->request = pawl_submit(engine, &options, &r->outcome.error);
}

static void ask(struct pawl_engine *engine, const char *line) {
    static struct run runs[COUNT_OF(jobs)];
    const int max_tokens = (int)strtol(line, NULL, 10);
    size_t n_runs = 0;
    memset(runs, 0, sizeof runs);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        if (strstr(line, jobs[i].kind)) submit(&runs[n_runs++], &jobs[i], max_tokens, engine);
    for (struct run *r = runs; r < runs + n_runs; r++) {
        const struct pawl_stats *stats =
            r->request ? pawl_request_wait(r->request, &r->outcome.error) : NULL;
        if (stats) note(&r->outcome, " %s", pawl_stop_name(stats->stop));
        print(&r->outcome, stats, r + 1 < runs + n_runs ? '\t' : '\n');
        pawl_request_destroy(r->request);
        pawl_rules_destroy(r->rules);
        pawl_free(r->prompt.ids);
    }
}

static struct pawl_engine *create(const struct pawl_options *options) {
    static struct outcome o;
    o = (struct outcome){0};
    struct pawl_engine *engine = pawl_engine_create(options, &o.error);
    if (engine) {
        const struct pawl_info *i = pawl_engine_info(engine);
        note(&o, "device=%s threads=%d template=%d draft=%s weights=%" PRIu64 " host=%d disk=%d",
             i->device, i->threads, i->has_chat_template, i->draft, i->weight_bytes,
             i->cache_host_bytes > 0, i->cache_dir_bytes > 0);
    }
    print(&o, engine, '\n');
    return engine;
}

static bool read_options(struct pawl_options *options, char **words) {
    struct pawl_error err = {.message = "expected OPTION=VALUE"};
    pawl_options_init(options, sizeof *options);
    options->model = *words;
    while (*++words) {
        const char *value = strchr(*words, '=');
        const struct field *f =
            value ? field_find(settings_engine, *words, (size_t)(value - *words)) : NULL;
        if (f && field_set(options, f, value + 1, &err)) continue;
        fprintf(stderr, "%s: %s\n", *words, err.message);
        return false;
    }
    return true;
}

int main(int argc, char **argv) {
    struct pawl_options options;
    if (argc < 2 || !read_options(&options, argv + 1)) return 2;
    struct pawl_engine *engine = NULL;
    for (char line[100]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        if (strcmp(line, "create\n") == 0) {
            engine = create(&options);
        } else if (strncmp(line, "ask ", 4) == 0) {
            ask(engine, line + 4);
        } else {
            pawl_engine_destroy(engine);
            engine = NULL;
            puts("0||");
        }
    }
    pawl_engine_destroy(engine);
    return 0;
}
