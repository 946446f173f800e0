/* kernel_table.h: the text that `pawl bench kernels` prints. */
#ifndef TOOLS_CLI_KERNEL_TABLE_H
#define TOOLS_CLI_KERNEL_TABLE_H

#include "bench/kernels/compare.h"

struct kernel_table {
    int shape_width, type_width, batch_width, variant_width;
    bool is_simulated, has_cublas;
};

/* Prints the device, its ceilings and the columns' heads. */
struct kernel_table kernel_table_start(const struct stand *s, const struct ceilings *ceilings,
                                       const struct case_list *cases);
void kernel_table_row(const struct kernel_table *t, const struct result *r,
                      const struct ceilings *ceilings);

/* A second table, with a row for each result. */
void kernel_table_changes(const struct kernel_table *t, const struct results *r,
                          const struct change *changes);

#endif
