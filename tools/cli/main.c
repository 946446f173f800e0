/* main.c: the pawl program finds the command that its first words name, and runs it. */
#include "base/log.h"
#include "base/text.h"
#include "base/util.h"
#include "tools/cli/call.h"
#include "tools/cli/launch.h"
#include "tools/cli/rank.h"
#include "tools/cli/suggest.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

static const struct cli_command *const commands[] = {
    &cli_serve,       &cli_run,         &cli_pull,        &cli_inspect,       &cli_perplexity,
    &cli_doctor,      &cli_tune,        &cli_bench_model, &cli_bench_kernels, &cli_bench_gpu,
    &cli_bench_masks, &cli_bench_serve, &cli_replay,      &cli_rank,
};

/* Whether `word` is the first of a command's two. NULL is the group of all commands. */
static bool is_in_group(const char *name, const char *word) {
    return !word || (text_starts_with(name, word) && name[strlen(word)] == ' ');
}

static bool is_group(const char *word) {
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (is_in_group(commands[i]->name, word)) return true;
    return false;
}

static void print_commands(FILE *out, const char *group) {
    fputs("Commands:\n", out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (is_in_group(commands[i]->name, group))
            fprintf(out, "  %-24s %s\n", call_usage(commands[i]).text, commands[i]->summary);
}

static void print_overview(FILE *out) {
    fputs("pawl runs language models and serves them over the OpenAI API.\n\n"
          "Usage: pawl COMMAND [ARGUMENTS] [FLAGS]\n\n",
          out);
    print_commands(out, NULL);
    fputs("\nMODEL is a GGUF file, a safetensors folder, or a name on the Hugging Face hub:\n"
          "owner/name, or owner/name:Q4_K_M for one of its GGUF files.\n\n"
          "`pawl help COMMAND` lists a command's flags. `pawl --version` prints the version.\n",
          out);
}

/* How many of the words spell `name`; 0 if they do not. */
static int match_name(const char *name, char *const *words) {
    for (int i = 0; words[i]; i++) {
        const size_t n_bytes = strcspn(name, " ");
        if (strlen(words[i]) != n_bytes || memcmp(words[i], name, n_bytes) != 0) break;
        if (!name[n_bytes]) return i + 1;
        name += n_bytes + 1;
    }
    return 0;
}

static const struct cli_command *find_command(char *const *words, int *n_words) {
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        *n_words = match_name(commands[i]->name, words);
        if (*n_words > 0) return commands[i];
    }
    return NULL;
}

static int unknown_command(const char *word) {
    const char *name = word + strspn(word, "-");
    struct suggestion nearest = {.typed = name, .n_typed = strlen(name)};
    for (size_t i = 0; i < COUNT_OF(commands); i++) suggest_offer(&nearest, commands[i]->name);
    suggest_offer(&nearest, "help");
    suggest_offer(&nearest, "version");

    struct pawl_error err;
    if (nearest.best)
        error_format(&err, PAWL_BAD_INPUT, "", "there is no command %.80s; did you mean `pawl %s`?",
                     word, nearest.best);
    else if (name != word)
        error_format(&err, PAWL_BAD_INPUT, "", "a command must come before %.80s", word);
    else
        error_format(&err, PAWL_BAD_INPUT, "", "there is no command %.80s", word);
    log_info("error: %s", err.message);
    fputs("`pawl help` lists the commands.\n", stderr);
    return EXIT_WRONG_CALL;
}

static int run_command(const struct cli_command *command, char *const *words) {
    struct cli_call call = {0};
    struct pawl_error err;
    const bool parsed =
        (!command->prepare || command->prepare(&err)) && call_parse(&call, command, words, &err);
    const bool is_rank = command->loads_engine || command == &cli_rank;
    const bool assists = is_rank && rank_is_further();
    const bool ok = parsed ? (assists ? rank_assist : command->run)(&call, &err)
                           : assists && rank_decline(&call, &err);
    call_free(&call);
    if (!launch_conclude(ok)) return EXIT_FAILED;
    if (ok) return 0;

    call_name_flag(command, &err);
    log_info("error: %s", err.message);
    if (!parsed && err.status == PAWL_BAD_INPUT)
        fprintf(stderr, "`pawl help %s` says how to call it.\n", command->name);
    if (is_rank && !assists) rank_dismiss_others(&err);
    return cli_status_of(&err);
}

static bool is_help(const char *word) {
    return strcmp(word, "help") == 0 || strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

/* The words start with a group, such as "bench", and go on with none of its commands. */
static int list_group(char *const *words, bool help) {
    if (words[1] ? is_help(words[1]) : help) {
        print_commands(stdout, words[0]);
        return 0;
    }
    struct pawl_error err;
    if (words[1])
        error_format(&err, PAWL_BAD_INPUT, "", "there is no command %s %.80s", words[0], words[1]);
    else
        error_format(&err, PAWL_BAD_INPUT, "", "%s needs a second word", words[0]);
    log_info("error: %s", err.message);
    print_commands(stderr, words[0]);
    return EXIT_WRONG_CALL;
}

static int dispatch(char *const *words) {
    if (!words[0]) {
        print_overview(stderr);
        return EXIT_WRONG_CALL;
    }
    if (strcmp(words[0], "--version") == 0 || strcmp(words[0], "version") == 0) {
        puts("pawl " PAWL_VERSION);
        return 0;
    }
    const bool help = is_help(words[0]);
    words += help;
    int n_words;
    const struct cli_command *command = find_command(words, &n_words);
    if (n_words > 0 && !help && !call_wants_help(command, words + n_words))
        return run_command(command, words + n_words);
    if (n_words > 0)
        call_print_help(command);
    else if (!words[0] || is_help(words[0]))
        print_overview(stdout);
    else if (is_group(words[0]))
        return list_group(words, help);
    else
        return unknown_command(words[0]);
    return 0;
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file sizes is reported as a full disk is */
    const int status = dispatch(argv + (argc > 0));
    if (status == 0 && (fflush(stdout) != 0 || ferror(stdout))) {
        log_info("error: cannot write the output: %s", strerror(errno));
        return EXIT_FAILED;
    }
    return status;
}
