#include "runtime/cache/budget.h"

#include "base/field.h"
#include "base/util.h"

#include <limits.h>

enum { ORDINARY_TOKENS = 4096, LEAST_DEFAULT_CONTEXT = 256 };

static size_t sequence_blocks(const struct footprint *f, int n_tokens) {
    return (size_t)f->state_blocks + (size_t)ceil_div(n_tokens, f->page_tokens);
}

static bool does_not_fit(const struct budget_request *r, int context, struct pawl_error *err) {
    const size_t sequence_bytes =
        sequence_blocks(&r->footprint, context) * r->footprint.block_bytes;
    const size_t n_needed = r->fixed.weight_bytes + r->fixed.scratch_bytes + sequence_bytes;
    const char *limit = r->memory_bytes   ? "the budget is"
                        : r->is_dedicated ? "the GPU can give"
                                          : "the free memory is";
    const char *cure = r->memory_bytes || r->is_simulated ? "a larger --memory, "
                       : r->is_dedicated ? "--tensor-parallel on more GPUs, --device cpu, "
                                         : "";
    const size_t n_total = r->memory_bytes ? r->memory_bytes : r->free_bytes;
    const bool weights_fit = r->fixed.weight_bytes < n_total;
    return error_set(err, PAWL_NO_MEMORY,
                     "the model needs %s (weights %s, scratch %s, and %s for one sequence of %d "
                     "tokens), but %s %s; try %s%s%sa smaller %s",
                     format_size(n_needed).text, format_size(r->fixed.weight_bytes).text,
                     format_size(r->fixed.scratch_bytes).text, format_size(sequence_bytes).text,
                     context, limit, format_size(n_total).text, cure,
                     r->is_compact ? "" : "--quant, ", *cure || !r->is_compact ? "or " : "",
                     weights_fit ? "--context or --chunk" : "model or file");
}

bool budget_divide(struct budget *out, const struct budget_request *r, struct pawl_error *err) {
    const struct footprint *f = &r->footprint;
    const size_t n_fixed = r->fixed.weight_bytes + r->fixed.scratch_bytes;
    const size_t n_total = r->memory_bytes ? r->memory_bytes : r->free_bytes;
    const size_t n_room =
        min_size(n_total > n_fixed ? (n_total - n_fixed) / f->block_bytes : 0, INT_MAX / 2);

    const int wanted = r->context ? r->context : r->trained_context;
    const int least = r->context ? r->context : min_int(wanted, LEAST_DEFAULT_CONTEXT);
    if (n_room < sequence_blocks(f, least)) return does_not_fit(r, least, err);

    size_t n_blocks = n_room;
    if (!r->memory_bytes && r->is_dedicated) {
        n_blocks = min_size(n_room, (size_t)r->max_batch * (sequence_blocks(f, wanted) + 1));
    } else if (!r->memory_bytes) {
        const size_t n_batch =
            (size_t)r->max_batch * (sequence_blocks(f, min_int(wanted, ORDINARY_TOKENS)) + 1);
        n_blocks = min_size(max_size(n_batch, sequence_blocks(f, wanted)), n_room / 2);
        n_blocks = max_size(n_blocks, sequence_blocks(f, least));
    }
    const size_t n_fitting = (n_blocks - (size_t)f->state_blocks) * (size_t)f->page_tokens;
    *out = (struct budget){(int)n_blocks, (int)min_size((size_t)wanted, n_fitting)};
    return true;
}
