/* cost STAGE SETTING FILE...: what one stage of reading a request costs, for bench/limits.
 *
 *   STAGE      SETTING          each FILE holds
 *   http       -                a request
 *   json       -                a text, which is tallied, parsed and written again
 *   render     a template       a line of messages, then tools
 *   tokenize   a model          a text
 *   read       a template       a line of tools, a line of stop strings, then a model's reply
 *
 * Each file gets a process of its own, and a line of JSON: "cpu_ms", the rise of the peak resident
 * size as "memory_bytes", and the "error" or null. */
#include "base/file.h"
#include "base/json_tally.h"
#include "base/util.h"
#include "loader/tokenizer/tokenizer.h"
#include "runtime/chat/prompt.h"
#include "runtime/chat/reader.h"
#include "server/http/parser.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PACKET_BYTES = 32 << 10, TOKEN_BYTES = 4, MAX_STOPS = 256 };

/* Nothing is freed in the processes that measure: they end at once. */
static struct tokenizer *tokenizer;
static struct prompt_format format;

static const char *take_line(char **text) { return strsep(text, "\n"); }

static bool parse_http(const struct buf *input, struct pawl_error *err) {
    struct http_parser p = {.max_head_bytes = 64 << 10, .max_body_bytes = input->n_bytes};
    for (size_t at = 0; at < input->n_bytes; at += PACKET_BYTES)
        http_parser_feed(&p, input->data + at, min_size(PACKET_BYTES, input->n_bytes - at));
    return p.state == HTTP_PARSER_DONE || error_set(err, PAWL_BAD_INPUT, "not read: %s", p.problem);
}

static bool parse_json(const struct buf *input, struct pawl_error *err) {
    struct json_tally tally = {0};
    struct buf again = {0};
    json_tally_add(&tally, input->data, input->n_bytes);
    json_t *value =
        json_tally_check(&tally, err) ? json_parse(input->data, input->n_bytes, err) : NULL;
    if (!value) return false;
    json_write(&again, value);
    json_decref(value);
    return buf_check(&again, err);
}

static bool render(const struct buf *input, struct pawl_error *err) {
    char *rest = input->data;
    struct pawl_chat chat = {.messages = take_line(&rest), .add_generation_prompt = true};
    chat.tools = rest;
    struct conversation talk;
    struct template_output out = {0};
    return conversation_read(&talk, &chat, NULL, err) &&
           prompt_render(&format, &out, &talk, false, err);
}

static bool tokenize(const struct buf *input, struct pawl_error *err) {
    const struct tokenizer_input in = {.text = input->data, .n_bytes = input->n_bytes};
    return tokenizer_encode(tokenizer, &(struct token_list){0}, &in, err);
}

static bool read_reply(const struct buf *input, struct pawl_error *err) {
    char *text = input->data;
    const struct reader_options options = {.thinking.phase = THINKING_UNKNOWN,
                                           .tools = json_loads(take_line(&text), 0, NULL),
                                           .format = format.tool_format};
    const json_t *list = json_loads(take_line(&text), 0, NULL);
    struct pawl_text stops[MAX_STOPS];
    const size_t n_stops = min_size(json_array_size(list), MAX_STOPS);
    for (size_t i = 0; i < n_stops; i++) {
        const json_t *stop = json_array_get(list, i);
        stops[i] = (struct pawl_text){json_string_value(stop), json_string_length(stop)};
    }
    struct reader r;
    struct arena arena = {0};
    if (!reader_init(&r, &arena, &options, stops, n_stops, err)) return false;
    for (const char *end = input->data + input->n_bytes; text < end; text += TOKEN_BYTES) {
        reader_add(&r, text, min_size(TOKEN_BYTES, (size_t)(end - text)), true);
        if (!reader_finish_parts(&r, err)) return false;
        parts_clear(&r.parts);
    }
    if (r.stop) return error_set(err, PAWL_BAD_INPUT, "the reply ends before its text does");
    reader_end(&r);
    return reader_finish_parts(&r, err);
}

static bool load_tokenizer(const char *path, struct pawl_error *err) {
    struct checkpoint *c = checkpoint_open(path, err);
    tokenizer = c ? tokenizer_create(c, err) : NULL;
    checkpoint_close(c);
    return tokenizer != NULL;
}

static bool load_template(const char *path, struct pawl_error *err) {
    struct buf source = {0};
    const bool ok = file_read(&source, path, err) &&
                    prompt_format_init(&format, buf_text(&source), source.n_bytes, NULL, err);
    buf_free(&source);
    return ok;
}

static const struct stage {
    const char *name;
    bool (*run)(const struct buf *input, struct pawl_error *err);
    bool (*load)(const char *path, struct pawl_error *err);
} stages[] = {
    {"http", parse_http, NULL},          {"json", parse_json, NULL},
    {"render", render, load_template},   {"tokenize", tokenize, load_tokenizer},
    {"read", read_reply, load_template},
};

static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static json_int_t peak_bytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (json_int_t)usage.ru_maxrss * 1024;
}

static bool measure(const struct stage *stage, const char *path) {
    struct pawl_error err;
    struct buf input = {0};
    bool ok = file_read(&input, path, &err);
    const json_int_t n_before = peak_bytes();
    const double start_ms = cpu_ms();
    ok = ok && stage->run(&input, &err);
    const json_t *line = json_pack("{sf sI ss?}", "cpu_ms", cpu_ms() - start_ms, "memory_bytes",
                                   peak_bytes() - n_before, "error", ok ? NULL : err.message);
    return json_dumpf(line, stdout, 0) == 0 && puts("") >= 0 && fflush(stdout) == 0;
}

static bool measure_apart(const struct stage *stage, const char *path, struct pawl_error *err) {
    const pid_t child = fork();
    if (child == 0) _exit(!measure(stage, path));
    int status = -1;
    return (child > 0 && waitpid(child, &status, 0) == child && status == 0) ||
           error_set(err, PAWL_FAILED, "the process for %s failed with status %d", path, status);
}

int main(int argc, char **argv) {
    struct pawl_error err = {.message = "usage: cost STAGE SETTING FILE..."};
    const struct stage *stage = NULL;
    for (size_t i = 0; argc > 3 && i < COUNT_OF(stages); i++)
        if (strcmp(argv[1], stages[i].name) == 0) stage = &stages[i];
    bool ok = stage && (!stage->load || stage->load(argv[2], &err));
    mem_trim(); /* or pages that loading has freed would hide a stage's memory */
    for (int i = 3; ok && i < argc; i++) ok = measure_apart(stage, argv[i], &err);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    tokenizer_destroy(tokenizer);
    prompt_format_free(&format);
    return ok ? 0 : 1;
}
