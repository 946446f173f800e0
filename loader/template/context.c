#include "loader/template/context.h"

#include "base/field.h"

#include <stdarg.h>
#include <stdio.h>

/* The context lives in the caller's frame: locals of this one would not survive the jump. */
static bool run_guarded(struct tpl *t, void (*work)(struct tpl *t, void *arg), void *arg) {
    if (setjmp(t->on_failure)) return false;
    work(t, arg);
    return true;
}

bool tpl_try(void (*work)(struct tpl *t, void *arg), void *arg, struct arena *memory,
             struct pawl_error *err) {
    struct tpl t = {
        .memory = *memory, .max_bytes = TPL_BASE_BYTES, .max_steps = TPL_BASE_STEPS, .err = err};
    const bool ok = run_guarded(&t, work, arg);
    *memory = t.memory;
    buf_free(&t.scratch);
    return ok;
}

void tpl_abandon(struct tpl *t) { longjmp(t->on_failure, 1); }

void tpl_fail(struct tpl *t, const char *format, ...) {
    char message[sizeof t->err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    error_format(t->err, PAWL_BAD_INPUT, "", "%s", message);
    if (t->line) error_prepend(t->err, "line %d", t->line);
    tpl_abandon(t);
}

size_t tpl_affordable(struct tpl *t, size_t n_items, size_t item_bytes) {
    size_t n_bytes;
    if (__builtin_mul_overflow(n_items, item_bytes, &n_bytes) || n_bytes > t->max_bytes ||
        t->memory.n_bytes > t->max_bytes - n_bytes)
        tpl_fail(t, "the template needs more than %s of memory", format_size(t->max_bytes).text);
    return n_bytes;
}

void *tpl_alloc(struct tpl *t, size_t n_items, size_t item_bytes) {
    void *p = arena_array(&t->memory, tpl_affordable(t, n_items, item_bytes), 1, t->err);
    if (!p) tpl_abandon(t);
    return p;
}

struct buf *tpl_scratch(struct tpl *t) {
    buf_truncate(&t->scratch, 0);
    return &t->scratch;
}

const char *tpl_scratch_text(struct tpl *t) {
    if (!buf_check(&t->scratch, t->err)) tpl_abandon(t);
    return buf_text(&t->scratch);
}
