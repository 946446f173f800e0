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

    struct grammar *grammar;   /* that the answer must fit, or NULL */
    bool grammar_is_of_a_call; /* the answer is free, and only each call in it must fit */
    const char *banned_tag; /* opens calls, and may come only where they have a grammar; or NULL */
    bool bans_bare_call;    /* calls have no tags, so only with a grammar may "{" begin one */
};

/* pawl_rules_create, for a setup that need have no engine. */
struct pawl_rules *rules_create(const struct setup *s, const struct pawl_rules_options *options,
                                struct pawl_error *err);

static inline bool rules_shape_answer(const struct pawl_rules *r) {
    return r->grammar && !r->grammar_is_of_a_call;
}

/* Whether they limit which tokens may come. Accepts NULL. */
static inline bool rules_need_guide(const struct pawl_rules *r) {
    return r && (r->grammar || r->banned_tag || r->bans_bare_call ||
                 r->options.thinking_token_budget >= 0);
}

#endif
