/* model_cases.h: the shapes at which `pawl bench kernels` and `pawl tune` try the kernels. */
#ifndef TOOLS_CLI_MODEL_CASES_H
#define TOOLS_CLI_MODEL_CASES_H

#include "bench/kernels/cases.h"
#include "tools/cli/cli.h"

/* The cases of the call's model, and the options that an engine would give its back end. No weights
 * are read. Free `cases` even after a failure. */
bool cli_model_cases(struct case_list *cases, struct backend_options *backend,
                     const struct cli_call *call, struct pawl_error *err);

#endif
