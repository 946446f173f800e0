/* effort.h: what a level of reasoning effort means for the model that is served.
 *
 * Threads: any. */
#ifndef SERVER_API_EFFORT_H
#define SERVER_API_EFFORT_H

#include "base/buf.h"
#include "runtime/pawl.h"

enum effort {
    EFFORT_NONE,
    EFFORT_MINIMAL,
    EFFORT_LOW,
    EFFORT_MEDIUM,
    EFFORT_HIGH,
    EFFORT_XHIGH,
    EFFORT_MAX,
    EFFORT_SOME,   /* thinking is on, at no stated level */
    EFFORT_UNSAID, /* the template decides */
};

/* Of the levels from EFFORT_NONE to EFFORT_MAX; then NULL. */
extern const char *const effort_names[];

/* The thinking_token_budget that it stands for, or -1. */
int effort_budget(enum effort effort, const struct pawl_engine *engine);

/* Appends the members, if any, that it adds to the template's variables. */
void effort_write_variables(struct buf *out, enum effort effort, const struct pawl_engine *engine);

#endif
