/* rules.h: what stands behind pawl.h's struct pawl_rules.
 *
 * Threads: read-only once created, so any number at once. */
#ifndef RUNTIME_RULES_H
#define RUNTIME_RULES_H

#include "runtime/setup.h"

struct pawl_rules {
    const struct setup *setup;

    /* Checked, and with its texts NULL: the members below hold what they said. */
    struct pawl_rules_options options;

    json_t *tools;            /* an array in OpenAI's form that is not empty, or NULL */
    const json_t *named_tool; /* the one of those that options.tool_name named, or NULL */
    json_t *schema;           /* of the answer, or NULL */
};

#endif
