/* load.c: from a command's MODEL and flags to a running engine. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/mem.h"
#include "loader/synthetic.h"
#include "runtime/draft/source.h"
#include "runtime/tuning.h"
#include "tools/cli/cli.h"
#include "tools/cli/launch.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

bool cli_take_synthetic(struct cli_call *call, const char *name, struct pawl_error *err) {
    if (call->arguments[0] && !*call->arguments[0])
        return error_set(err, PAWL_BAD_INPUT, "MODEL is empty");
    if (!name) return true;
    if (call->arguments[0])
        return error_field(err, "synthetic", "synthetic takes the place of MODEL; give only one");
    call->arguments[0] = call->options.synthetic = name;
    return synthetic_find(name, err) != NULL;
}

const char *cli_default_tuning(void) {
    static char path[PATH_MAX];
    const char *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    const bool has_config = config && *config == '/'; /* the standard has any other ignored */
    if (!has_config && !(home && *home)) return NULL;
    const int n_bytes = snprintf(path, sizeof path, "%s%s/pawl/tuning.json",
                                 has_config ? config : home, has_config ? "" : "/.config");
    return (size_t)n_bytes < sizeof path ? path : NULL;
}

const char *cli_tuning(const struct pawl_options *options) {
    if (options->tuning) return tuning_names_file(options->tuning) ? options->tuning : NULL;
    const char *path = cli_default_tuning();
    return path && file_exists(path) ? path : NULL;
}

void cli_take_one_ranks_threads(struct pawl_options *options) {
    const int n_ranks = launch_count_ranks(options);
    if (!options->threads) options->threads = max_int(machine_cores() / n_ranks, 1);
}

bool cli_find_paths(struct cli_paths *out, const char *model, const struct pawl_options *options,
                    struct pawl_error *err) {
    *out = (struct cli_paths){.options = *options};
    out->options.tuning = cli_tuning(options);
    const char *draft = options->draft;
    if (draft_names_model(draft)) {
        if (!strchr(draft, '/') && !file_exists(draft))
            return error_field(err, "draft",
                               "draft must be auto, none, mtp, suffix or a model, not %s", draft);
        out->options.draft = out->draft = cli_resolve_model(draft, false, err);
        if (!out->draft) return false;
    }
    if (options->synthetic) return true;
    out->options.model = out->model = cli_resolve_model(model, false, err);
    return out->model != NULL;
}

void cli_free_paths(struct cli_paths *paths) {
    mem_free(paths->model);
    mem_free(paths->draft);
}

struct pawl_engine *cli_load(const char *model, const struct pawl_options *options,
                             struct pawl_error *err) {
    struct cli_paths paths;
    const bool found = cli_find_paths(&paths, model, options, err);
    const double started_ms = clock_ms();
    struct pawl_engine *engine = found ? launch_engine(&paths.options, err) : NULL;
    cli_free_paths(&paths);
    if (!engine) return NULL;
    cli_print_info(stderr, "pawl: ", model, options, pawl_engine_info(engine));
    log_info("loaded in %.2f s", (clock_ms() - started_ms) / 1000);
    return engine;
}
