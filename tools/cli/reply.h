/* reply.h: one reply of `pawl run`, from a conversation to the text on stdout. */
#ifndef TOOLS_CLI_REPLY_H
#define TOOLS_CLI_REPLY_H

#include "base/json.h"
#include "runtime/pawl.h"

/* What stays the same from one reply to the next. Every pointer is borrowed. */
struct replier {
    struct pawl_engine *engine;
    struct pawl_sampling sampling;
    const struct pawl_rules *rules;
    const struct pawl_text *stop, *breakers; /* no `breakers` leaves DRY its own */
    size_t n_stop, n_breakers;
    const char *system;          /* or NULL */
    const char *template_kwargs; /* or NULL */
    bool raw;                    /* continue the user's text, with no template */
    bool print_stats, trace;
    int wake_fd; /* an eventfd that does not block; a write to it stops the reply in progress */
};

/* Earlier turns are messages, the user's and the assistant's in turn. Those from `first` on are
 * part of the prompt. */
struct reply_history {
    const json_t *turns; /* may be NULL */
    size_t first;
};

bool reply_tokenize(const struct replier *r, struct pawl_tokens *out, struct reply_history history,
                    const struct buf *message, struct pawl_error *err);

/* A zeroed struct is an empty one. */
struct reply_texts {
    struct buf reasoning, answer;
};

void reply_texts_free(struct reply_texts *reply);

/* Streams the reasoning to stderr, and the answer and a newline to stdout, and fills `reply`, which
 * must be empty. A reply that may rewind is printed only at its end. */
bool reply_stream(const struct replier *r, struct reply_texts *reply,
                  const struct pawl_tokens *prompt, struct pawl_error *err);

#endif
