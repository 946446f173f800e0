/* context.h: the memory, limits and failure path of one parse or one render.
 *
 * Inside loader/template, functions do not return errors: tpl_fail jumps back to tpl_try. That is
 * safe because all memory belongs to the context, so no function has anything to clean up. */
#ifndef LOADER_TEMPLATE_CONTEXT_H
#define LOADER_TEMPLATE_CONTEXT_H

#include "base/arena.h"
#include "base/buf.h"

#include <setjmp.h>
#include <stdint.h>

enum {
    TPL_MAX_DEPTH = 1000,      /* of syntax, calls and data together */
    TPL_BASE_STEPS = 50000000, /* a render gets more of these two for larger variables */
    TPL_BASE_BYTES = 128 << 20,
};

struct tpl {
    struct arena memory;
    size_t max_bytes;
    uint64_t n_steps, max_steps;
    int depth;
    int line;                  /* of the template, for errors; 0 for none */
    struct buf scratch;        /* see tpl_scratch */
    struct scope *idle_scopes; /* kept for reuse */
    struct pawl_error *err;
    jmp_buf on_failure;
};

/* Runs `work` in a new context. What it allocated is added to `memory`, even after a failure. */
bool tpl_try(void (*work)(struct tpl *t, void *arg), void *arg, struct arena *memory,
             struct pawl_error *err);

_Noreturn void tpl_fail(struct tpl *t, const char *format, ...) PRINTF_LIKE(2);

/* Passes on the error that a function outside this module has put in t->err. */
_Noreturn void tpl_abandon(struct tpl *t);

/* The items' size in bytes. Fails if the limit on memory leaves no room for so many more. */
size_t tpl_affordable(struct tpl *t, size_t n_items, size_t item_bytes);

/* Zeroed, and never NULL. */
void *tpl_alloc(struct tpl *t, size_t n_items, size_t item_bytes);

/* An emptied buffer for brief use. Check it with tpl_scratch_text. */
struct buf *tpl_scratch(struct tpl *t);
const char *tpl_scratch_text(struct tpl *t);

/* Any work that is not bounded by a constant must be paid for with one of these. */
static inline void tpl_step(struct tpl *t, size_t n_steps) {
    t->n_steps += n_steps;
    if (t->n_steps > t->max_steps)
        tpl_fail(t, "the template takes more than %ju steps", (uintmax_t)t->max_steps);
}
static inline void tpl_scan(struct tpl *t, size_t n_chars) { tpl_step(t, n_chars / 8); }

/* Around every recursion. */
static inline void tpl_enter(struct tpl *t) {
    tpl_step(t, 1);
    if (++t->depth > TPL_MAX_DEPTH)
        tpl_fail(t, "the template or its data nests more than %d levels deep", TPL_MAX_DEPTH);
}
static inline void tpl_leave(struct tpl *t) { t->depth--; }

#endif
