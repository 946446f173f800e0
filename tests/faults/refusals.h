/* refusals.h: lets a program that is linked with refusals.c choose its own refusals, in place of a
 * test outside it. Threads: call these while no other thread runs. */
#ifndef TESTS_FAULTS_REFUSALS_H
#define TESTS_FAULTS_REFUSALS_H

#include <stdbool.h>
#include <stdint.h>

/* From here on, grants n_granted of pawl's own calls for memory and refuses the next. */
void refusals_begin(int64_t n_granted);

/* Ends that. Returns whether the refusal came. */
bool refusals_end(void);

/* Whether any block of the heap, mapping or thread has not been given back. */
bool refusals_is_anything_held(void);

#endif
