/* load.c: starting an engine, and saying what it came to. */
#include "base/clock.h"
#include "base/mem.h"
#include "loader/synthetic.h"
#include "tools/cli/cli.h"
#include "tools/cli/output.h"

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

static void print_parameters(FILE *out, uint64_t n_parameters) {
    const double n = (double)n_parameters;
    if (n >= 1e9)
        fprintf(out, "%.2f B parameters", n / 1e9);
    else
        fprintf(out, "%.*f M parameters", n >= 1e7 ? 0 : 2, n / 1e6);
}

void cli_print_info(FILE *out, const char *prefix, const char *model,
                    const struct pawl_info *info) {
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
    fprintf(out, "%smemory   %s = weights %s + scratch %s + pool %s\n", prefix,
            format_size(info->weight_bytes + info->scratch_bytes + info->pool_bytes).text,
            format_size(info->weight_bytes).text, format_size(info->scratch_bytes).text,
            format_size(info->pool_bytes).text);
}

struct pawl_engine *cli_load(const char *model, const struct pawl_options *options,
                             struct pawl_error *err) {
    char *path = options->synthetic ? NULL : cli_resolve_model(model, false, err);
    if (!path && !options->synthetic) return NULL;
    struct pawl_options resolved = *options;
    resolved.model = path;
    const double started_ms = clock_ms();
    struct pawl_engine *engine = pawl_engine_create(&resolved, err);
    mem_free(path);
    if (!engine) return NULL;
    cli_print_info(stderr, "pawl: ", model, pawl_engine_info(engine));
    fprintf(stderr, "pawl: loaded in %.2f s\n", (clock_ms() - started_ms) / 1000);
    return engine;
}
