#include "tools/cli/output_json.h"

#include "base/json_build.h"
#include "base/utf8.h"

#include <stdio.h>
#include <string.h>

json_t *output_json_string(const char *text) {
    if (!text) return json_null();
    struct buf repaired = {0};
    utf8_repair(&repaired, text, strlen(text), true);
    json_t *string = repaired.failed ? NULL : json_string(buf_text(&repaired));
    buf_free(&repaired);
    return string;
}

json_t *output_json_format(const char *format, int format_version) {
    return json_pack("{ss si ss}", "format", format, "format_version", format_version,
                     "pawl_version", PAWL_VERSION);
}

/* Empty if there is only one. */
static json_t *ranks_json(const struct pawl_info *info) {
    json_t *list = json_array();
    for (int i = 0; i < info->n_ranks && info->n_ranks > 1; i++) {
        const struct pawl_rank_info *r = &info->ranks[i];
        /* clang-format off */
        list = json_with_item(list, json_pack("{so so si si si sI sI sI}",
            "host", output_json_string(r->host),
            "device_detail", output_json_string(r->device_detail),
            "first_layer", r->first_layer,
            "layers", r->n_layers,
            "threads", r->threads,
            "weight_bytes", (json_int_t)r->weight_bytes,
            "scratch_bytes", (json_int_t)r->scratch_bytes,
            "pool_bytes", (json_int_t)r->pool_bytes));
        /* clang-format on */
    }
    return list;
}

json_t *output_json_head(const char *format, int format_version, const struct cli_call *call,
                         const struct pawl_info *info) {
    /* clang-format off */
    json_t *more = json_pack(
        "{s{so sb ss sI si si si si si sb} s{ss ss? so ss ss? sb si si si si ss si si so si si si so} "
        "s{sb sI sI} s{sI sI sI sI sI sI}}",
        "model",
            "name", output_json_string(call->arguments[0]),
            "synthetic", call->options.synthetic != NULL,
            "family", info->family,
            "parameters", (json_int_t)info->n_parameters,
            "layers", info->n_layers,
            "recurrent_layers", info->n_recurrent_layers,
            "width", info->width,
            "vocab_size", info->vocab_size,
            "trained_context", info->trained_context,
            "has_chat_template", info->has_chat_template,
        "engine",
            "device", info->device,
            "device_detail", info->device_detail,
            "device_reason", output_json_string(info->device_reason),
            "kv_type", info->kv_type,
            "quant", call->options.quant,
            "fast_prefill", call->options.fast_prefill,
            "threads", info->threads,
            "context", info->context,
            "max_batch", info->max_batch,
            "chunk", info->chunk,
            "draft", info->draft,
            "draft_depth", info->draft_depth,
            "draft_head_rows", info->draft_head_rows,
            "tuning", output_json_string(cli_tuning(&call->options)),
            "tuned_choices", info->n_tuned,
            "tensor_parallel", info->tensor_parallel,
            "pipeline_parallel", info->pipeline_parallel,
            "ranks", ranks_json(info),
        "cache",
            "enabled", info->has_prefix_cache,
            "host_bytes", (json_int_t)info->cache_host_bytes,
            "disk_bytes", (json_int_t)info->cache_dir_bytes,
        "memory",
            "weight_bytes", (json_int_t)info->weight_bytes,
            "scratch_bytes", (json_int_t)info->scratch_bytes,
            "pool_bytes", (json_int_t)info->pool_bytes,
            "kv_bytes_per_token", (json_int_t)info->kv_bytes_per_token,
            "state_bytes_per_sequence", (json_int_t)info->state_bytes_per_sequence,
            "log_bytes_per_sequence", (json_int_t)info->log_bytes_per_sequence);
    /* clang-format on */
    return json_with_members(output_json_format(format, format_version), more);
}

bool output_json(json_t *head, json_t *body, struct pawl_error *err) {
    struct buf line = {0};
    line.failed = json_object_update_recursive(head, body) != 0;
    if (!line.failed) json_write(&line, head);
    const bool ok = buf_check(&line, err);
    if (ok) puts(line.data);
    buf_free(&line);
    json_decref(head);
    json_decref(body);
    return ok;
}
