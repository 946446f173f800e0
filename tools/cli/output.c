#include "tools/cli/output.h"

#include "base/utf8.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void write_for_terminal(FILE *out, const char *text, size_t n_bytes) {
    for (size_t i = 0; i < n_bytes;) {
        uint32_t code = 0;
        const int n = utf8_decode(text + i, n_bytes - i, &code);
        if (n <= 0 || (code >= 0x7f && code <= 0x9f))
            fputs(UTF8_REPLACEMENT, out);
        else if (code >= 0x20 || code == '\n' || code == '\t')
            fwrite(text + i, 1, (size_t)n, out);
        else if (code != '\r')
            fprintf(out, "\xe2\x90%c", (int)(0x80 + code)); /* its picture, U+2400 + code */
        i += n == 0 ? n_bytes - i : (size_t)abs(n);
    }
}

void output_text(FILE *out, const char *text, size_t n_bytes) {
    if (n_bytes == 0) return;
    if (isatty(fileno(out)))
        write_for_terminal(out, text, n_bytes);
    else
        fwrite(text, 1, n_bytes, out);
}

json_t *output_json_string(const char *text) {
    if (!text) return json_null();
    struct buf repaired = {0};
    utf8_repair(&repaired, text, strlen(text), true);
    json_t *string = repaired.failed ? NULL : json_string(buf_text(&repaired));
    buf_free(&repaired);
    return string;
}

json_t *output_json_append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0) return array;
    json_decref(array);
    return NULL;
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
        list = output_json_append(list, json_pack("{so so si si si sI sI sI}",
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
    json_t *head = output_json_format(format, format_version);
    if (json_object_update_new(head, more) == 0) return head;
    json_decref(head);
    return NULL;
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
