/* load.c: starting an engine, and saying what it came to. */
#include "base/clock.h"
#include "base/file.h"
#include "base/machine.h"
#include "base/mem.h"
#include "loader/synthetic.h"
#include "runtime/draft/source.h"
#include "runtime/tuning.h"
#include "tools/cli/cli.h"
#include "tools/cli/launch.h"
#include "tools/cli/output.h"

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

static void print_parameters(FILE *out, uint64_t n_parameters) {
    const double n = (double)n_parameters;
    if (n >= 1e9)
        fprintf(out, "%.2f B parameters", n / 1e9);
    else
        fprintf(out, "%.*f M parameters", n >= 1e7 ? 0 : 2, n / 1e6);
}

static void print_draft(FILE *out, const char *prefix, const struct pawl_info *info) {
    fprintf(out, "%sdraft    %s", prefix, info->draft);
    if (info->draft_depth)
        fprintf(out, ", depth %d", info->draft_depth);
    else if (strcmp(info->draft, "none") != 0)
        fputs(", depth chosen each step", out);
    if (info->draft_head_rows) fprintf(out, ", from %d tokens", info->draft_head_rows);
    fputc('\n', out);
}

static void print_cache(FILE *out, const char *prefix, const struct pawl_info *info) {
    fprintf(out, "%scache    %s", prefix, info->has_prefix_cache ? "prefixes in the pool" : "off");
    if (info->cache_host_bytes)
        fprintf(out, ", up to %s in host memory", format_size(info->cache_host_bytes).text);
    if (info->cache_dir_bytes)
        fprintf(out, ", up to %s on disk", format_size(info->cache_dir_bytes).text);
    fputc('\n', out);
}

static void print_tuning(FILE *out, const char *prefix, const char *path, int n_tuned) {
    fprintf(out, "%stuning   ", prefix);
    if (path) {
        fprintf(out, "%d choice%s from ", n_tuned, n_tuned == 1 ? "" : "s");
        output_text(out, path, strlen(path));
    }
    fputs(path ? "\n" : "none\n", out);
}

static void print_memory(FILE *out, uint64_t weights, uint64_t scratch, uint64_t pool) {
    fprintf(out, "%s = weights %s + scratch %s + pool %s\n",
            format_size(weights + scratch + pool).text, format_size(weights).text,
            format_size(scratch).text, format_size(pool).text);
}

static void print_rank(FILE *out, const char *prefix, const struct pawl_info *info, int rank) {
    const struct pawl_rank_info *r = &info->ranks[rank];
    fprintf(out, "%srank %-3d layers %d to %d", prefix, rank, r->first_layer,
            r->first_layer + r->n_layers - 1);
    if (info->tensor_parallel > 1)
        fprintf(out, ", shard %d of %d", rank % info->tensor_parallel + 1, info->tensor_parallel);
    fputs(", on ", out);
    output_text(out, r->host, strlen(r->host));
    fprintf(out, " (%s), %d thread%s: ", r->device_detail, r->threads, r->threads == 1 ? "" : "s");
    print_memory(out, r->weight_bytes, r->scratch_bytes, r->pool_bytes);
}

void cli_print_info(FILE *out, const char *prefix, const char *model,
                    const struct pawl_options *options, const struct pawl_info *info) {
    fprintf(out, "%smodel    ", prefix);
    output_text(out, model, strlen(model));
    fprintf(out, ": %s, ", info->family);
    print_parameters(out, info->n_parameters);

    fprintf(out, "\n%sdevice   %s", prefix, info->device);
    if (info->device_detail && *info->device_detail) fprintf(out, " (%s)", info->device_detail);
    fprintf(out, ", %d thread%s", info->threads, info->threads == 1 ? "" : "s");
    if (info->device_reason) fprintf(out, "; auto took it because %s", info->device_reason);

    fprintf(out, "\n%scontext  %d tokens (trained on %d), batch of up to %d, %s cache\n", prefix,
            info->context, info->trained_context, info->max_batch, info->kv_type);
    print_draft(out, prefix, info);
    print_cache(out, prefix, info);
    print_tuning(out, prefix, cli_tuning(options), info->n_tuned);
    fprintf(out, "%smemory   ", prefix);
    print_memory(out, info->weight_bytes, info->scratch_bytes, info->pool_bytes);
    for (int i = 0; i < info->n_ranks && info->n_ranks > 1; i++) print_rank(out, prefix, info, i);
}

void cli_take_one_ranks_threads(struct pawl_options *options) {
    const int n_ranks =
        max_int(options->tensor_parallel, 1) * max_int(options->pipeline_parallel, 1);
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
    fprintf(stderr, "pawl: loaded in %.2f s\n", (clock_ms() - started_ms) / 1000);
    return engine;
}
