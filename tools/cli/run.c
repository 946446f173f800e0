/* run.c: `pawl run` prints one reply, or chats at the terminal. */
#include "base/log.h"
#include "base/mem.h"
#include "tools/cli/chat.h"
#include "tools/cli/cli.h"
#include "tools/cli/input.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct run_flags {
    const char *system, *chat_template_kwargs;
    const char *stop, *dry_sequence_breakers; /* the last of each; the call has them all */
    bool raw, stats, trace;
};

#define FLAG(member) FIELD_OF(struct run_flags, member)
static const struct field fields[] = {
    {FLAG(system), FIELD_STRING, 0, 0, 0, "the system message"},
    {FLAG(chat_template_kwargs), FIELD_STRING, 0, 0, 0,
     "a JSON object of variables for the chat template"},
    {FLAG(raw), FIELD_BOOL, 0, 0, 1, "continue the prompt as it is, with no chat template"},
    {FLAG(stop), FIELD_STRING, 0, 0, 0, "end the reply before this text; may be repeated"},
    {FLAG(dry_sequence_breakers), FIELD_STRING, 0, 0, 0,
     "a text that ends a repeat for DRY; may be repeated; '' for none"},
    {FLAG(stats), FIELD_BOOL, 0, 0, 1, "print each reply's counts and times on stderr"},
    {FLAG(trace), FIELD_BOOL, 0, 0, 1, "log a line for each request: where its time went, and why"},
    {0},
};

static bool check_kwargs(const char *text, struct pawl_error *err) {
    json_t *value = json_parse(text, strlen(text), err);
    if (!value && err->status == PAWL_NO_MEMORY) return false;
    const bool is_object = json_is_object(value);
    json_decref(value);
    if (is_object) return true;
    return error_field(err, "chat_template_kwargs",
                       "chat_template_kwargs must be a JSON object such as "
                       "'{\"enable_thinking\": false}', not %.80s",
                       text);
}

static bool asks_for_template(const struct cli_call *call) {
    const struct run_flags *flags = call->flags;
    return flags->system || flags->chat_template_kwargs || call->options.chat_template;
}

static bool check_flags(const struct cli_call *call, struct pawl_error *err) {
    const struct run_flags *flags = call->flags;
    if (flags->raw && asks_for_template(call))
        return error_set(err, PAWL_BAD_INPUT,
                         "--raw uses no template, so it cannot go with --system, --chat-template "
                         "or --chat-template-kwargs");
    return !flags->chat_template_kwargs || check_kwargs(flags->chat_template_kwargs, err);
}

/* Lists the values of a repeated flag, but for empty ones. Returns whether none was empty. */
static bool gather_texts(struct pawl_text *texts, size_t *n_texts, const struct cli_call *call,
                         const char *name) {
    bool all_taken = true;
    for (const struct cli_flag *flag = call->given; flag < call->given + call->n_given; flag++) {
        if (strcmp(flag->field->name, name) != 0) continue;
        if (*flag->value)
            texts[(*n_texts)++] = (struct pawl_text){flag->value, strlen(flag->value)};
        all_taken &= *flag->value != '\0';
    }
    return all_taken;
}

/* `texts` has room for every flag of the call. */
static bool gather_lists(struct replier *r, struct pawl_text *texts, const struct cli_call *call,
                         struct pawl_error *err) {
    const struct run_flags *flags = call->flags;
    r->stop = texts;
    if (!gather_texts(texts, &r->n_stop, call, "stop"))
        return error_field(err, "stop", "stop must not be empty");
    if (flags->dry_sequence_breakers) r->breakers = texts + r->n_stop;
    gather_texts(texts + r->n_stop, &r->n_breakers, call, "dry_sequence_breakers");
    return true;
}

/* Leaves `prompt` empty only if there is to be a chat. */
static bool read_prompt(struct buf *prompt, const char *argument, struct pawl_error *err) {
    if (!argument && isatty(STDIN_FILENO)) return true;
    const bool from_stdin = !argument || strcmp(argument, "-") == 0;
    if (!from_stdin) buf_add_string(prompt, argument);
    if (from_stdin ? !input_read_text(prompt, "-", err) : !buf_check(prompt, err)) return false;
    if (prompt->n_bytes > 0) return true;
    return error_set(err, PAWL_BAD_INPUT,
                     "the prompt is empty; give PROMPT, pipe a text in, or chat at a terminal");
}

static bool reply_once(const struct replier *r, const struct buf *message, struct pawl_error *err) {
    struct pawl_tokens prompt = {0};
    struct reply_texts reply = {0};
    const bool ok = reply_tokenize(r, &prompt, (struct reply_history){0}, message, err) &&
                    reply_stream(r, &reply, &prompt, err);
    pawl_free(prompt.ids);
    reply_texts_free(&reply);
    return ok;
}

static bool converse(struct replier *r, const struct cli_call *call, const struct buf *prompt,
                     struct pawl_error *err) {
    cli_sampling(&r->sampling, call, r->engine);
    if (!r->raw && !asks_for_template(call) && !pawl_engine_info(r->engine)->has_chat_template) {
        log_warning("the model has no chat template, so it continues the prompt as under --raw");
        r->raw = true;
    }
    r->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (r->wake_fd < 0)
        return error_set(err, PAWL_IO, "cannot create an eventfd: %s", strerror(errno));
    struct pawl_rules_options options;
    pawl_rules_options_init(&options, sizeof options);
    options.is_chat = !r->raw;
    struct pawl_rules *rules = pawl_rules_create(r->engine, &options, err);
    r->rules = rules;
    const bool ok =
        rules && (prompt->n_bytes ? reply_once(r, prompt, err) : chat_at_terminal(r, err));
    pawl_rules_destroy(rules);
    close(r->wake_fd);
    return ok;
}

static bool run(const struct cli_call *call, struct pawl_error *err) {
    const struct run_flags *flags = call->flags;
    struct pawl_text *texts = mem_array((size_t)call->n_given, sizeof *texts, err);
    struct replier r = {
        .system = flags->system,
        .template_kwargs = flags->chat_template_kwargs,
        .raw = flags->raw,
        .print_stats = flags->stats,
        .trace = flags->trace,
    };
    struct buf prompt = {0};
    if (texts && check_flags(call, err) && gather_lists(&r, texts, call, err) &&
        read_prompt(&prompt, call->arguments[1], err))
        r.engine = cli_load(call->arguments[0], &call->options, err);
    const bool ok = r.engine && converse(&r, call, &prompt, err);
    pawl_engine_destroy(r.engine);
    buf_free(&prompt);
    mem_free(texts);
    return ok;
}

const struct cli_command cli_run = {
    .name = "run",
    .arguments = {"MODEL", "[PROMPT]"},
    .summary = "print one reply, or chat at the terminal",
    .description =
        "Streams the model's reply to PROMPT on stdout. Without PROMPT, a piped stdin is the\n"
        "prompt, and a terminal gets a chat: Ctrl-C stops a reply, and Ctrl-D leaves.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct run_flags),
    .takes_engine_flags = true,
    .loads_engine = true,
    .takes_sampling_flags = true,
    .run = run,
};
