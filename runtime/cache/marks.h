/* marks.h: where in a sequence a snapshot of its recurrent state is likely to be wanted.
 *
 * Chat templates are probed once for the tokens that open a turn, so the marks need only a prompt's
 * tokens, and are found in a prompt that the client has rendered too. */
#ifndef RUNTIME_CACHE_MARKS_H
#define RUNTIME_CACHE_MARKS_H

#include "runtime/cache/tree.h"
#include "runtime/chat/chat.h"

enum {
    MARKS_MOST = 16,
    MARKS_LEAST_GAIN = 16, /* fewer tokens are computed sooner than a state is copied */
    LANDMARK_TOKENS = 12,
};

struct landmark {
    int32_t tokens[LANDMARK_TOKENS];
    int n_tokens; /* 0 if the template has none */
};

struct landmarks {
    struct landmark user;     /* opens a user's message */
    struct landmark reply;    /* the end of what the next turn's prompt keeps of this one's */
    struct landmark fleeting; /* that, and the first token that it drops, such as <think> */
};

/* Fails only for want of memory. */
bool landmarks_find(struct landmarks *out, const struct chat *chat, const struct tokenizer *t,
                    struct pawl_error *err);

/* In order of position. */
struct marks {
    struct mark {
        int position;
        enum snapshot_kind kind;
    } at[MARKS_MOST];
    int n;
};

/* The end of the system prompt and tools, where the next turn will leave this one, and the end. */
struct marks marks_of_prompt(const struct landmarks *l, const int32_t *tokens, int n_tokens);

/* Marks a place where another sequence parts from this one, unless a mark just before it will do.
 * False if there is no room. */
bool marks_add_fork(struct marks *m, int position);

/* The first mark after `position`, counting one at each multiple of `interval`. */
struct mark marks_next(const struct marks *m, int position, int interval);

#endif
