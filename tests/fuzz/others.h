/* others.h: the parts of the harness `others`. */
#ifndef TESTS_FUZZ_OTHERS_H
#define TESTS_FUZZ_OTHERS_H

#include "tests/fuzz/fuzz.h"

fuzz_fn fuzz_events, fuzz_hub;                        /* replies.c */
fuzz_fn fuzz_tuning, fuzz_cost_model, fuzz_saved_run; /* tables.c */

#endif
