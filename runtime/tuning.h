/* tuning.h: a tuning table, which names the matmul variant to use for each device, shape of matrix
 * and class of rows. docs/tuning.md gives the format.
 *
 * A table in memory is the file's JSON, so what this build does not know survives a rewrite.
 *
 * Threads: any. */
#ifndef RUNTIME_TUNING_H
#define RUNTIME_TUNING_H

#include "base/json.h"
#include "kernels/backend.h"

/* The table's keys. Use tuning_rows_key(c).text within one expression. */
struct tuning_key {
    char text[256];
};

struct tuning_key tuning_device_key(const struct backend *be); /* "cuda, NVIDIA H100" */
struct tuning_key tuning_matrix_key(const struct matrix *m);   /* "1024x3584 q6_k" */
struct tuning_key tuning_rows_key(int c);                      /* of a class: "1", "5-8", "129+" */

/* Whether a value of the option `tuning` names a file. */
bool tuning_names_file(const char *tuning);

/* Sets the choices of the declared matrices, and counts them once for each shape. Whatever the
 * table has for them that cannot be used is left out, with a warning. A damaged table is a failure.
 */
bool tuning_apply(int *n_choices, struct backend *be, const char *path, struct pawl_error *err);

/* What was found for one shape and class. */
struct tuning_choice {
    const struct matrix *matrix;
    int row_class;
    const char *variant; /* NULL if none beats the back end's own rule */
};

/* Whether tuning_save is likely to succeed. Makes the file's folder. */
bool tuning_check_path(const char *path, struct pawl_error *err);

/* Replaces these entries of the device's, and keeps all others. The file need not exist. It changes
 * in one step or not at all, and several processes may save at once. */
bool tuning_save(const char *path, const struct backend *be, const struct tuning_choice *choices,
                 size_t n_choices, struct pawl_error *err);

#endif
