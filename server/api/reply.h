/* reply.h: turns a request's events into OpenAI's reply: one object, or a stream of chunks.
 *
 * Both come from the same code. A choice gathers text and logprobs; a stream writes them out after
 * each token, a plain reply at the end. A route's format supplies the parts in which routes differ.
 *
 * Threads: one at a time. */
#ifndef SERVER_API_REPLY_H
#define SERVER_API_REPLY_H

#include "server/api/request.h"

enum { API_LOGPROB_LISTS = 4 };

struct api_choice {
    const struct api_prompt *prompt;
    struct buf text;                        /* gathered, and not yet written */
    struct buf logprobs[API_LOGPROB_LISTS]; /* the same: items of JSON arrays, for the format */
    size_t n_chars;                         /* for the format too */
    struct buf marks; /* where the last two stood before each token, if it may be taken back */
    bool has_event, has_chunk;
    const char *finish_reason; /* NULL until the last piece */
    const char *stop_reason;   /* NULL unless it has more to say than finish_reason */
};

struct api_format {
    const char *id_prefix, *object, *chunk_object;

    /* OpenAI's client counts the logprobs in a chat's first chunk twice, so that must have none. */
    bool opens_without_logprobs;

    /* That client also fails unless the choices of a chat first appear in order. */
    bool opens_in_order;

    /* Gathers the logprobs of a prompt's or a reply's token. It is also called for the token at
     * position 0 of a scored prompt, which has none. */
    void (*add_logprobs)(struct api_choice *c, const struct pawl_engine *engine,
                         const struct pawl_event *event);

    /* Write what is gathered: the member that holds the text, and the value of "logprobs". */
    void (*write_text)(struct buf *out, const struct api_choice *c, bool stream);
    void (*write_logprobs)(struct buf *out, const struct api_choice *c);
};

/* For formats. Readies one of a choice's lists for another item, and returns it. */
struct buf *reply_next_item(struct buf *list);

/* For formats. Nine digits, which give back every bit of the float. */
void reply_write_logprob(struct buf *out, float logprob);

struct reply;

/* Borrows the request for its whole life. */
struct reply *reply_create(const struct api_request *request, struct pawl_error *err);
void reply_destroy(struct reply *r);

/* Takes a choice's event, and appends to `out` whatever can now be sent. Fails if memory is short,
 * or the reply has grown too large to hold. */
bool reply_add(struct reply *r, struct buf *out, int index, const struct pawl_event *event,
               struct pawl_error *err);

/* Lives as long as the reply. */
const char *reply_id(const struct reply *r);

/* Whether every choice has ended, and so the whole reply has been appended. */
bool reply_is_complete(const struct reply *r);

/* For streams, in the route's own framing. Appends what keeps a waiting client from giving up: at
 * any time before the reply is complete, even before the first event. */
void reply_write_heartbeat(struct reply *r, struct buf *out);

/* Appends the end of a stream that has failed. */
void reply_write_failure(struct reply *r, struct buf *out, int status,
                         const struct pawl_error *error);

#endif
