/* reply_text.h: turns a reply's token bytes into text that is safe to send.
 *
 * It holds back an incomplete character, and any text that could be the start of a stop string.
 * What comes out does not depend on how the bytes were divided among tokens. */
#ifndef RUNTIME_SAMPLE_REPLY_TEXT_H
#define RUNTIME_SAMPLE_REPLY_TEXT_H

#include "base/arena.h"
#include "base/buf.h"
#include "runtime/pawl.h"

struct reply_text {
    struct buf text; /* its first n_ready bytes may be sent; the rest is held back */
    size_t n_ready;
    bool stopped; /* a stop string came; it and all that follows are dropped */

    struct buf bytes; /* of an incomplete character */
    struct stop_matcher *stops;
    size_t n_stops;
};

/* The stop strings must be valid UTF-8 and not empty. reply_text_free accepts a zeroed struct. */
bool reply_text_init(struct reply_text *r, struct arena *arena, const struct pawl_text stops[],
                     size_t n_stops, struct pawl_error *err);
void reply_text_free(struct reply_text *r);

/* Goes back to having taken no bytes. It keeps its memory. */
void reply_text_restart(struct reply_text *r);

/* Drops the text that was ready, and takes more bytes. Unless `may_stop`, a stop string that these
 * bytes complete is ordinary text. With `at_end`, nothing is held back. */
bool reply_text_add(struct reply_text *r, const char *bytes, size_t n_bytes, bool may_stop,
                    bool at_end, struct pawl_error *err);

#endif
