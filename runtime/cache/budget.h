/* budget.h: dividing one memory budget among weights, scratch and the pool. A pure function.
 *
 * The pool always holds at least one sequence of the full context. With no budget given, it gets
 * enough for a full batch of ordinary sequences, but no more than half of the memory left free.
 * Of a GPU it takes all that a full batch of full sequences could use. */
#ifndef RUNTIME_CACHE_BUDGET_H
#define RUNTIME_CACHE_BUDGET_H

#include "runtime/models/model.h"

struct budget_request {
    struct footprint footprint;
    struct backend_memory fixed;
    int trained_context, max_batch;
    int context;         /* 0 for the trained context, or as much of it as fits */
    size_t memory_bytes; /* 0 to go by free_bytes */
    size_t free_bytes;
    bool is_dedicated; /* a GPU's memory, which nothing else needs */
    bool is_compact;   /* --quant would hardly shrink the weights */
    bool is_simulated; /* so a budget may exceed it */
};

struct budget {
    int n_blocks, context;
};

bool budget_divide(struct budget *out, const struct budget_request *r, struct pawl_error *err);

#endif
