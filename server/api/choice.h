/* choice.h: what one choice of a reply has said so far, gathered from the engine's events.
 *
 * Threads: one at a time. */
#ifndef SERVER_API_CHOICE_H
#define SERVER_API_CHOICE_H

#include "server/api/request.h"

enum { API_LOGPROB_LISTS = 4 };

/* A run of answer or of reasoning, or one tool call. */
struct api_item {
    enum pawl_part_kind kind; /* never PAWL_PART_ARGUMENTS */
    struct buf text;          /* of a call, its arguments */
    struct buf name;          /* of a call */
    int n_earlier_calls;

    /* For a stream's format. */
    bool is_begun;
    size_t n_sent_bytes;
};

struct api_choice {
    const struct api_prompt *prompt;
    struct api_item *items;
    size_t n_items, capacity;
    int n_calls;
    size_t n_text_bytes;            /* added to the items */
    const struct pawl_stats *stats; /* NULL until it has ended */
    bool has_event;

    /* For the format. */
    struct buf logprobs[API_LOGPROB_LISTS]; /* items of JSON arrays */
    size_t n_chars;
    size_t n_sent_items; /* to which a stream has nothing to add */
    bool has_chunk;

    struct buf marks; /* where logprobs and n_chars stood before each token, if it may go back */
};

/* Takes an event. Only a choice that is not streamed may be given a rewind. */
bool choice_add(struct api_choice *c, const struct api_request *request,
                const struct pawl_event *event, struct pawl_error *err);

void choice_free(struct api_choice *c);

/* The size of a choice that has never been streamed. */
size_t choice_bytes(const struct api_choice *c);

/* Whether it has ended, and not of its own accord or at a stop string. */
bool choice_is_cut(const struct api_choice *c);

/* What cut it, unless that was max_tokens or the context; otherwise NULL. Clients' types allow few
 * reasons, so this goes in a member of its own. */
const char *choice_cut_cause(const struct api_choice *c);

#endif
