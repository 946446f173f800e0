/* profile.h: printing the profile of `pawl bench model`. */
#ifndef TOOLS_CLI_PROFILE_H
#define TOOLS_CLI_PROFILE_H

#include "base/json.h"
#include "bench/model.h"

void cli_print_profile(const struct bench_result *result);

/* NULL without memory. */
json_t *cli_profile_json(const struct bench_result *result);

#endif
