#include "runtime/sizing.h"

#include "base/field.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/mem.h"
#include "runtime/ranks/share.h"

#include <string.h>

/* Whether the strongest --quant would save less than a tenth of the weights. */
static bool is_compact(const struct backend *be) {
    double n_bytes = 0, n_least = 0;
    for (const struct matrix *m = be->matrices; m; m = m->next) {
        struct matrix least = *m;
        for (struct segment *s = least.segments; s < least.segments + m->n_segments; s++)
            s->layout = weights_quantised(s->layout, m->n_cols, QUANT_Q4_K);
        n_bytes += (double)matrix_bytes(m);
        n_least += (double)matrix_bytes(&least);
    }
    return n_least > 0.9 * n_bytes;
}

struct backend_memory sizing_measure(const struct setup *s) {
    struct backend_memory memory = backend_measure(s->backend);
    if (!s->backend->has_own_memory && !s->assists) memory.scratch_bytes += setup_mask_bytes(s);
    return memory;
}

bool sizing_divide(struct budget *budget, const struct setup *s, const struct pawl_options *opt,
                   struct pawl_error *err) {
    const struct model *m = s->model;
    const struct footprint *f = &m->footprint;
    const struct budget_request request = {
        .footprint = {f->block_bytes, f->page_tokens, .state_blocks = s->table.pages_at},
        .fixed = sizing_measure(s),
        .trained_context = m->trained_context,
        .context = opt->context,
        .max_batch = opt->max_batch,
        .memory_bytes = opt->memory,
        .free_bytes = s->backend->free_bytes,
        .is_dedicated = s->backend->has_own_memory,
        .is_compact = is_compact(s->backend),
    };
    if (!budget_divide(budget, &request, err)) return false;
    if (opt->memory > request.free_bytes && request.is_dedicated)
        return error_set(err, PAWL_NO_MEMORY, "--memory is %s, but the GPU has only %s to give",
                         format_size(opt->memory).text, format_size(request.free_bytes).text);
    return true;
}

static void warn_of_options(const struct setup *s, const struct pawl_options *opt,
                            struct budget budget) {
    const struct model *m = s->model;
    const size_t free_bytes = s->backend->free_bytes;
    if (opt->fast_prefill && strcmp(s->backend->name, "cuda") != 0)
        log_warning("--fast-prefill does nothing on %s", s->backend->name);
    else if (opt->fast_prefill && opt->chunk + opt->max_batch < BACKEND_FAST_PREFILL_ROWS)
        log_warning("--fast-prefill does nothing here: it starts at steps of %d rows, and these "
                    "have at most %d",
                    BACKEND_FAST_PREFILL_ROWS, opt->chunk + opt->max_batch);
    if (opt->memory > free_bytes)
        log_warning("the memory budget is %s, but only %s is free", format_size(opt->memory).text,
                    format_size(free_bytes).text);
    if (!opt->context && budget.context < m->trained_context && s->draft.max_depth && opt->memory)
        log_warning("--memory leaves a context of %d tokens; --draft none would leave more",
                    budget.context);
    if (budget.context > m->trained_context)
        log_warning("the context is %d tokens, but the model was trained on %d", budget.context,
                    m->trained_context);
}

static void describe(struct setup *s, const struct pawl_options *opt, struct budget budget) {
    const struct model *m = s->model;
    const struct footprint *f = &m->footprint;
    const struct backend_memory memory = sizing_measure(s);
    const size_t n_pages = (size_t)ceil_div(budget.context, f->page_tokens);
    const size_t n_repeated = opt->no_prefix_cache ? 0 : (size_t)opt->max_batch * n_pages;
    s->pool = (struct pool_shape){f->block_bytes, budget.n_blocks, f->page_tokens,
                                  .n_repeated =
                                      (int)n_repeated +
                                      opt->max_batch * (s->table.log_at - s->table.spare_state_at)};
    s->info = (struct pawl_info){
        .family = m->family,
        .device = s->backend->name,
        .device_detail = s->backend->detail,
        .device_reason = s->backend->reason,
        .kv_type = kv_type_name(s->backend->options.kv_type),
        .n_parameters = m->n_parameters,
        .n_layers = m->n_layers,
        .n_recurrent_layers = m->n_recurrent_layers,
        .width = m->width,
        .vocab_size = m->vocab_size,
        .trained_context = m->trained_context,
        .threads = s->backend->options.n_threads,
        .context = budget.context,
        .max_batch = opt->max_batch,
        .chunk = opt->chunk,
        .weight_bytes = memory.weight_bytes,
        .scratch_bytes = memory.scratch_bytes,
        .has_chat_template = opt->chat_template || s->generation.chat_template,
        .draft = s->draft.name,
        .draft_depth = s->draft.is_fixed ? s->draft.max_depth : 0,
        .draft_head_rows = s->draft.head ? s->draft.head->matrix->n_rows : 0,
        .tensor_parallel = 1,
        .pipeline_parallel = 1,
        .n_ranks = 1,
    };
    if (s->ranks) share_describe(s);
    const size_t block_bytes = s->pool.block_bytes;
    s->info.pool_bytes = (size_t)budget.n_blocks * block_bytes;
    s->info.kv_bytes_per_token = block_bytes / (size_t)f->page_tokens;
    s->info.state_bytes_per_sequence = (size_t)s->table.log_at * block_bytes;
    s->info.log_bytes_per_sequence = (size_t)(s->table.pages_at - s->table.log_at) * block_bytes;
}

static bool size_tiers(struct setup *s, const struct pawl_options *opt, struct pawl_error *err) {
    struct pawl_info *info = &s->info;
    info->has_prefix_cache = !opt->no_prefix_cache;
    info->cache_host_bytes = opt->cache_host_size;
    if (!opt->cache_host_size && info->has_prefix_cache && s->backend->has_own_memory)
        info->cache_host_bytes = machine_free_bytes() / 4;
    if (!opt->cache_dir) return true;
    info->cache_dir_bytes = opt->cache_dir_size ? opt->cache_dir_size : UINT64_C(20) << 30;
    return (s->cache_dir = mem_string(opt->cache_dir, err)) != NULL;
}

bool sizing_adopt(struct setup *s, const struct pawl_options *opt, struct budget budget,
                  struct pawl_error *err) {
    if (!s->assists) warn_of_options(s, opt, budget);
    describe(s, opt, budget);
    return size_tiers(s, opt, err);
}
