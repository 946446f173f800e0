/* thinking.h: follows a chat's reply, to tell where its reasoning ends and its answer begins.
 *
 * Reasoning is opened by the prompt, or by a <think> that only whitespace precedes in the reply.
 * The first </think> closes it for good. The phase does not depend on how bytes are grouped in
 * tokens.
 *
 * The struct is a plain value: copy it to try a token. A zeroed one reads all as answer. */
#ifndef RUNTIME_CHAT_THINKING_H
#define RUNTIME_CHAT_THINKING_H

#include "loader/tokenizer/tokenizer.h"

#define THINKING_OPEN "<think>"
#define THINKING_CLOSE "</think>"

enum thinking_phase {
    THINKING_ANSWER,
    THINKING_UNKNOWN, /* so far at most whitespace, and a part of <think> */
    THINKING_REASONING,
};

struct thinking {
    enum thinking_phase phase;
    size_t n_bytes; /* taken so far */

    /* Where the answer begins among all the reply's bytes: right after </think>, so it includes the
     * "\n\n" that templates put there. Without reasoning it is 0, and the bytes that were taken in
     * THINKING_UNKNOWN turn out to be the answer's. */
    size_t answer_at;

    int n_matched;    /* bytes of the tag that would end this phase */
    int n_tokens;     /* of reasoning. Those of a </think> count only until it is complete. */
    int n_tag_tokens; /* of n_tokens, those that begin within the n_matched bytes */
};

/* The state before the reply's first token. Only the turn that the prompt leaves open counts. */
struct thinking thinking_start(const struct tokenizer *tokenizer, const int32_t *prompt,
                               int n_tokens);

/* The bytes of a token in a chat's reply. A control token has none, unless it is one of the tags
 * around reasoning or calls. */
const char *thinking_token_bytes(const struct tokenizer *tokenizer, int32_t token, size_t *n_bytes);

/* Takes one token, other than one that ends the reply. Returns where in these bytes the answer
 * begins: 0 if it began before them, and n_bytes if it has yet to. */
size_t thinking_add(struct thinking *t, const char *bytes, size_t n_bytes);

#endif
