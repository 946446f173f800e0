/* info.c: what the options of an engine came to, for people to read. */
#include "tools/cli/cli.h"
#include "tools/cli/output.h"

#include <string.h>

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
