/* stops.h: cuts a text at its first stop string, and holds back what could be the start of one.
 *
 * What comes out does not depend on how the text was divided. */
#ifndef RUNTIME_CHAT_STOPS_H
#define RUNTIME_CHAT_STOPS_H

#include "base/arena.h"
#include "base/buf.h"
#include "runtime/pawl.h"

struct stops {
    struct buf text; /* its first n_ready bytes may be sent; the rest is held back */
    size_t n_ready;
    int found; /* the index of the stop string that came, or -1; all from it on is dropped */

    struct stop_matcher *matchers;
    size_t n_matchers;
};

/* The strings must be valid UTF-8 and not empty. stops_free accepts a zeroed struct. */
bool stops_init(struct stops *s, struct arena *arena, const struct pawl_text strings[],
                size_t n_strings, struct pawl_error *err);
void stops_free(struct stops *s);

/* Goes back to having taken no text. It keeps its memory. */
void stops_restart(struct stops *s);

/* Drops the text that was ready, and takes more whole characters. Unless `may_stop`, a stop string
 * that they complete is ordinary text. With `at_end`, nothing is held back, and no stop string runs
 * on into later text. A lack of memory shows in s->text. */
void stops_add(struct stops *s, const char *text, size_t n_bytes, bool may_stop, bool at_end);

#endif
