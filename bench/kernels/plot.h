/* plot.h: the roofline, as an SVG file. */
#ifndef BENCH_KERNELS_PLOT_H
#define BENCH_KERNELS_PLOT_H

#include "bench/kernels/results.h"

/* Whether the file could be written. Leaves it as it is. */
bool plot_check_path(const char *path, struct pawl_error *err);

/* The results have times, and a ceiling for memory. Ops that do no arithmetic have no place in it.
 */
bool plot_write(const char *path, const struct results *r, const char *model,
                const struct backend *be, struct pawl_error *err);

#endif
