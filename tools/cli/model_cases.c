#include "tools/cli/model_cases.h"

#include "runtime/setup.h"

bool cli_model_cases(struct case_list *cases, struct backend_options *backend,
                     const struct cli_call *call, struct pawl_error *err) {
    struct cli_paths paths;
    struct setup setup = {0};
    const bool ok = cli_find_paths(&paths, call->arguments[0], &call->options, err) &&
                    setup_declare(&setup, &paths.options, err) &&
                    cases_of_model(cases, &setup, err);
    if (ok) *backend = setup.backend->options;
    setup_close(&setup);
    cli_free_paths(&paths);
    return ok;
}
