/* json_tally.h: what a stranger's JSON text would cost to parse, found without parsing it.
 *
 * The three bytes "{}," become over 200, so a limit on a text's length is not enough. */
#ifndef BASE_JSON_TALLY_H
#define BASE_JSON_TALLY_H

#include "base/error.h"

#include <stddef.h>

enum { JSON_MAX_VALUES = 1 << 21, JSON_MAX_CONTAINERS = 1 << 19 };

/* A zeroed struct has counted nothing. */
struct json_tally {
    size_t n_values;     /* keys included */
    size_t n_containers; /* those of them that are arrays or objects */
    size_t n_bytes;      /* roughly, of the parsed values */
};

/* The text need not be valid: the part that a parser would accept is counted rightly. */
void json_tally_add(struct json_tally *t, const char *text, size_t n_bytes);

/* PAWL_BAD_INPUT if the tally is over either limit. */
bool json_tally_check(const struct json_tally *t, struct pawl_error *err);

#endif
