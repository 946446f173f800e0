#include "tools/cli/call.h"

#include "base/mem.h"
#include "base/text.h"
#include "runtime/settings.h"
#include "tools/cli/suggest.h"

#include <assert.h>
#include <string.h>

enum group { GROUP_OWN, GROUP_SAMPLING, GROUP_ENGINE, N_GROUPS };

static const struct field *group_table(const struct cli_command *command, enum group group) {
    static const struct field none[] = {{0}};
    if (group == GROUP_OWN && command->flags) return command->flags;
    if (group == GROUP_SAMPLING && command->takes_sampling_flags) return settings_sampling;
    if (group == GROUP_ENGINE && command->takes_engine_flags) return settings_engine;
    return none;
}

static const struct field *find_setting(const struct cli_command *command, const char *name,
                                        size_t n_bytes, enum group *group) {
    for (*group = 0; *group < N_GROUPS; ++*group) {
        const struct field *f = field_find(group_table(command, *group), name, n_bytes);
        if (f) return f;
    }
    return NULL;
}

/* The row that a word such as "--top-k" or "--top-k=5" names, or NULL. */
static const struct field *find_flag(const struct cli_command *command, const char *word,
                                     enum group *group) {
    if (!text_starts_with(word, "--")) return NULL;
    return find_setting(command, word + 2, strcspn(word + 2, "="), group);
}

struct flag_text {
    char text[64];
};

static struct flag_text flag_text(const char *name) {
    struct flag_text flag;
    snprintf(flag.text, sizeof flag.text, "--%s", name);
    for (char *c = flag.text; (c = strchr(c, '_'));) *c = '-';
    return flag;
}

static bool unknown_flag(const struct cli_command *command, const char *word,
                         struct pawl_error *err) {
    const int n_shown = (int)strcspn(word, "=");
    const char *name = word + strspn(word, "-");
    struct suggestion nearest = {.typed = name, .n_typed = strcspn(name, "=")};
    suggest_offer(&nearest, "help");
    for (enum group group = 0; group < N_GROUPS; group++)
        for (const struct field *f = group_table(command, group); f->name; f++)
            suggest_offer(&nearest, f->name);
    if (nearest.best)
        return error_set(err, PAWL_BAD_INPUT, "%s has no flag %.*s; did you mean %s?",
                         command->name, n_shown, word, flag_text(nearest.best).text);
    const bool may_be_text = word[1] != '-' || memchr(word, ' ', (size_t)n_shown);
    return error_set(err, PAWL_BAD_INPUT, "%s has no flag %.*s%s", command->name, n_shown, word,
                     may_be_text ? "; put -- before an argument that starts with a hyphen" : "");
}

/* Takes the flag at words[*at], and moves *at to its last word. */
static bool take_flag(struct cli_call *call, const struct cli_command *command, char *const *words,
                      int *at, struct pawl_error *err) {
    const char *word = words[*at], *next = words[*at + 1];
    enum group group, next_group;
    const struct field *f = find_flag(command, word, &group);
    if (!f) return unknown_flag(command, word, err);

    const char *equals = strchr(word, '=');
    const char *value = equals ? equals + 1 : "true";
    if (!equals && f->type != FIELD_BOOL) {
        if (!next || find_flag(command, next, &next_group))
            return error_field(err, f->name, "%s needs a value", f->name);
        value = words[++*at];
    }
    call->given[call->n_given++] = (struct cli_flag){f, value};

    /* Sampling flags are only checked here: the defaults beneath them come with the model. */
    struct pawl_sampling unused;
    void *const objects[N_GROUPS] = {call->flags, &unused, &call->options};
    return field_set(objects[group], f, value, err);
}

static bool take_argument(struct cli_call *call, const struct cli_command *command,
                          const char *word, struct pawl_error *err) {
    for (int i = 0; i < CLI_MAX_ARGUMENTS && command->arguments[i]; i++) {
        if (call->arguments[i]) continue;
        call->arguments[i] = word;
        return true;
    }
    return error_set(err, PAWL_BAD_INPUT,
                     "\"%.80s\" is one argument too many for pawl %s; put quotes around a text "
                     "that has spaces",
                     word, call_usage(command).text);
}

bool call_wants_help(const struct cli_command *command, char *const *words) {
    for (int i = 0; words[i] && strcmp(words[i], "--") != 0; i++) {
        if (strcmp(words[i], "--help") == 0) return true;
        enum group group;
        const struct field *before = i > 0 ? find_flag(command, words[i - 1], &group) : NULL;
        const bool is_value = before && before->type == FIELD_STRING && !strchr(words[i - 1], '=');
        if (strcmp(words[i], "-h") == 0 && !is_value) return true;
    }
    return false;
}

bool call_parse(struct cli_call *call, const struct cli_command *command, char *const *words,
                struct pawl_error *err) {
    size_t n_words = 0;
    while (words[n_words]) n_words++;
    *call = (struct cli_call){
        .flags = mem_zalloc(command->flags_bytes, err),
        .given = mem_array(n_words, sizeof *call->given, err),
    };
    if (!call->flags || !call->given) return false;
    field_init(call->flags, group_table(command, GROUP_OWN));
    pawl_options_init(&call->options, sizeof call->options);

    bool flags_ended = false;
    for (int i = 0; words[i]; i++) {
        const bool is_flag = !flags_ended && words[i][0] == '-' && words[i][1];
        if (is_flag && strcmp(words[i], "--") == 0)
            flags_ended = true;
        else if (is_flag ? !take_flag(call, command, words, &i, err)
                         : !take_argument(call, command, words[i], err))
            return false;
    }
    for (int i = 0; i < CLI_MAX_ARGUMENTS && command->arguments[i]; i++) {
        const bool missing = !call->arguments[i] || !*call->arguments[i];
        if (missing && command->arguments[i][0] != '[')
            return error_set(err, PAWL_BAD_INPUT, "%s is missing from pawl %s",
                             command->arguments[i], call_usage(command).text);
    }
    struct pawl_sampling sampling;
    cli_sampling(&sampling, call, NULL);
    if (!settings_check_sampling(&sampling, err)) return false;
    return !command->takes_engine_flags || pawl_options_check(&call->options, err);
}

void call_free(struct cli_call *call) {
    mem_free(call->flags);
    mem_free(call->given);
}

bool cli_is_given(const struct cli_call *call, const char *name) {
    for (int i = 0; i < call->n_given; i++)
        if (strcmp(call->given[i].field->name, name) == 0) return true;
    return false;
}

void cli_sampling(struct pawl_sampling *out, const struct cli_call *call,
                  const struct pawl_engine *engine) {
    pawl_sampling_init(out, sizeof *out, engine);
    for (int i = 0; i < call->n_given; i++) {
        const struct field *f = call->given[i].field;
        struct pawl_error never; /* call_parse took the same value */
        if (field_find(settings_sampling, f->name, strlen(f->name)) == f)
            field_set(out, f, call->given[i].value, &never);
    }
}

void call_name_flag(const struct cli_command *command, struct pawl_error *err) {
    const size_t n_bytes = strlen(err->field);
    enum group group;
    if (!find_setting(command, err->field, n_bytes, &group)) return;
    const struct flag_text flag = flag_text(err->field);
    int n_before = 0; /* another rank's error starts with its number */
    sscanf(err->message, "rank %*u: %n", &n_before);
    const char *text = err->message + n_before;
    if (text_starts_with(text, err->field) && strchr(" :", text[n_bytes]))
        error_format(err, err->status, err->field, "%.*s%s%s", n_before, err->message, flag.text,
                     text + n_bytes);
    else if (!strstr(err->message, flag.text))
        error_prepend(err, "%s", flag.text);
}

struct call_usage call_usage(const struct cli_command *command) {
    struct call_usage usage;
    int n = snprintf(usage.text, sizeof usage.text, "%s", command->name);
    for (int i = 0; i < CLI_MAX_ARGUMENTS && command->arguments[i]; i++) {
        assert(n < (int)sizeof usage.text);
        n += snprintf(usage.text + n, sizeof usage.text - (size_t)n, " %s", command->arguments[i]);
    }
    return usage;
}

void call_print_help(const struct cli_command *command) {
    static const char *const headings[N_GROUPS] = {
        "Flags", "Sampling flags (the model's generation config comes before these defaults)",
        "Engine flags"};
    printf("Usage: pawl %s [FLAGS]\n\n%s", call_usage(command).text, command->description);
    for (enum group group = 0; group < N_GROUPS; group++) {
        const struct field *table = group_table(command, group);
        if (table->name) printf("\n%s:\n", headings[group]);
        field_print_help(stdout, table);
    }
}
