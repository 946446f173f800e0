/* settings.h: the option tables behind struct pawl_options and struct pawl_sampling. */
#ifndef RUNTIME_SETTINGS_H
#define RUNTIME_SETTINGS_H

#include "base/field.h"
#include "runtime/pawl.h"

extern const struct field
    settings_engine[]; /* pawl_options, but for `model`, `synthetic` and `drafter` */
extern const struct field settings_sampling[]; /* all of pawl_sampling */

/* Checks each value's range, and that the values go together. */
bool settings_check_sampling(const struct pawl_sampling *sampling, struct pawl_error *err);

/* Copies a caller's struct, which may come from an older header and so be shorter, over `ours`,
 * which holds the defaults. Both start with their size. */
bool settings_adopt(void *ours, const void *theirs, const char *type_name, struct pawl_error *err);

/* The reverse: fills a caller's struct of `size` bytes from `ours`. */
void settings_export(void *theirs, size_t size, const void *ours);

#endif
