/* cli.h: what the commands of the pawl program share.
 *
 * A command is one file, which defines its struct cli_command and adds one row to the table in
 * main.c. By the time it runs, its flags are parsed and checked and its arguments counted. It
 * writes its result to stdout and all else to stderr. main reports its failure, and exits with 2
 * for PAWL_BAD_INPUT and 1 for any other status.
 *
 * Threads: the main thread only. */
#ifndef TOOLS_CLI_CLI_H
#define TOOLS_CLI_CLI_H

#include "base/field.h"
#include "runtime/pawl.h"

enum { CLI_MAX_ARGUMENTS = 2 };
enum { EXIT_FAILED = 1, EXIT_WRONG_CALL = 2 };

static inline int cli_status_of(const struct pawl_error *err) {
    return err->status == PAWL_BAD_INPUT ? EXIT_WRONG_CALL : EXIT_FAILED;
}

/* A flag as it was given. The value of a bare boolean flag is "true". */
struct cli_flag {
    const struct field *field;
    const char *value;
};

/* A parsed command line. Its strings are argv's, so they last as long as the process. */
struct cli_call {
    const char *arguments[CLI_MAX_ARGUMENTS]; /* MODEL first; NULL if left out */
    void *flags;                              /* the command's own struct, filled from its table */
    struct pawl_options options;              /* the engine's flags; `model` is NULL */
    struct cli_flag *given;                   /* every flag, in order, repeats included */
    int n_given;
};

struct cli_command {
    const char *name;                         /* one word or two: "run", "bench model" */
    const char *arguments[CLI_MAX_ARGUMENTS]; /* "MODEL", "[PROMPT]": in brackets if optional */
    const char *summary;                      /* one line, for the list of commands */
    const char *description;                  /* for --help: whole lines, each with its newline */
    const struct field *flags;                /* its own flags, or NULL */
    size_t flags_bytes;                       /* the size of the struct that they describe */
    bool takes_engine_flags, takes_sampling_flags;
    bool loads_engine; /* so under mpirun only rank 0 runs it, and the others assist */

    /* NULL, or what must come before the engine's flags are checked, which starts the device. */
    bool (*prepare)(struct pawl_error *err);
    bool (*run)(const struct cli_call *call, struct pawl_error *err);
};

extern const struct cli_command cli_serve, cli_run, cli_pull, cli_inspect, cli_perplexity,
    cli_doctor, cli_tune, cli_bench_model, cli_bench_kernels, cli_bench_gpu, cli_bench_masks,
    cli_bench_serve, cli_replay, cli_rank;

/* Whether the call has the flag whose row has this name. */
bool cli_is_given(const struct cli_call *call, const char *name);

/* Turns MODEL into a path, which is yours to mem_free. A hub name is looked up in the Hugging Face
 * cache, and downloaded, with progress on stderr, if it is not there or `refresh` finds it old. */
char *cli_resolve_model(const char *model, bool refresh, struct pawl_error *err);

/* Where `pawl tune` saves by default, whether or not there is a file. NULL without a home. */
const char *cli_default_tuning(void);

/* The table that these options come to: theirs, or the default if it exists, or NULL. */
const char *cli_tuning(const struct pawl_options *options);

/* Options whose model, draft model and tuning table are paths. Free them whether or not they were
 * found. */
struct cli_paths {
    struct pawl_options options;
    char *model, *draft;
};

bool cli_find_paths(struct cli_paths *out, const char *model, const struct pawl_options *options,
                    struct pawl_error *err);
void cli_free_paths(struct cli_paths *paths);

#define CLI_SYNTHETIC_HELP "instead of MODEL, random weights in a model's shapes: qwen3.5-9b, say"

/* Makes the value of a --synthetic flag, if there was one, the call's MODEL and its engine's. */
bool cli_take_synthetic(struct cli_call *call, const char *name, struct pawl_error *err);

/* For a command that stands in for one rank. Unless `threads` is given, it becomes what each rank
 * would have of this host's cores. */
void cli_take_one_ranks_threads(struct pawl_options *options);

/* Seven lines, each after `prefix`: the model, device, context, drafter, cache, tuning and memory.
 * If there are several ranks, one more for each. */
void cli_print_info(FILE *out, const char *prefix, const char *model,
                    const struct pawl_options *options, const struct pawl_info *info);

/* Resolves `model`, starts any further ranks, creates the engine, and reports on stderr what the
 * options came to. */
struct pawl_engine *cli_load(const char *model, const struct pawl_options *options,
                             struct pawl_error *err);

/* The model's defaults, with the call's sampling flags laid over them. */
void cli_sampling(struct pawl_sampling *out, const struct cli_call *call,
                  const struct pawl_engine *engine);

#endif
