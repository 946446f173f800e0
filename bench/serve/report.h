/* report.h: a load test's result, for people and for programs. Both sort the result's samples. */
#ifndef BENCH_SERVE_REPORT_H
#define BENCH_SERVE_REPORT_H

#include "bench/serve/load.h"

#include <stdio.h>

enum { LOAD_FORMAT_VERSION = 1 };

void load_report_print(FILE *out, struct load_result *result, const struct load_plan *plan);

/* The members that docs/cli.md lists; never the API key. NULL without memory. */
json_t *load_report_json(struct load_result *result, const struct load_plan *plan);

#endif
