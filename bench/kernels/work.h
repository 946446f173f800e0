/* work.h: the least that one call must move and compute, as in the kernels' "Bytes" lines.
 *
 * Weights, keys and values count once however many rows there are: a kernel that reads them again
 * is further from the roofline for it. A multiply-add is two FLOP, in integers too. */
#ifndef BENCH_KERNELS_WORK_H
#define BENCH_KERNELS_WORK_H

#include "bench/kernels/cases.h"

/* Floats, or int8 inputs times weights of so many bits. */
enum arithmetic { ON_FLOATS, ON_INT4, ON_INT5, ON_INT6, ON_INT8, N_ARITHMETICS };

struct work {
    double layer_bytes;      /* weights, pages and states, which come from memory */
    double activation_bytes; /* which the op before has left in the cache, or the next will find */
    double flop[N_ARITHMETICS];
};

struct work work_of(const struct kernel_case *c, const struct backend *be);

static inline double work_bytes(const struct work *w) {
    return w->layer_bytes + w->activation_bytes;
}
double work_flop(const struct work *w);

size_t work_token_bytes(const struct attention *a, enum kv_type kv_type);

/* Of one sequence, for a recurrent op. */
size_t work_state_bytes(const struct kernel_case *c);
size_t work_log_row_bytes(const struct kernel_case *c);

#endif
