/* format.h: how a route frames a reply, and what it has to work with.
 *
 * reply.c gathers the same choices whether or not they are streamed. A format writes what is new
 * after each event of a stream, or everything at the end of a plain reply.
 *
 * Threads: one at a time. */
#ifndef SERVER_API_FORMAT_H
#define SERVER_API_FORMAT_H

#include "server/api/choice.h"
#include "server/api/usage.h"

struct reply {
    const struct api_request *request;
    char id[32];
    uint64_t key; /* from which the ids of its items follow */
    long long created_at;
    struct api_choice *choices;
    struct pawl_stats *stats;
    int n_choices, n_ended;
    size_t n_gathered_bytes;
    struct usage usage; /* until all have ended, only the prompts' tokens and the replies' */
    long long n_frames; /* for the format: how many events it has sent */
};

struct api_format {
    const char *id_prefix;
    const struct chunk_style *style; /* for chunks.c */

    /* If the route has logprobs, gathers those of a prompt's or a reply's token. It is also called
     * for the token at position 0 of a scored prompt, which has none. */
    void (*add_logprobs)(struct api_choice *c, const struct pawl_engine *engine,
                         const struct pawl_event *event);

    /* A plain reply, once it is complete. */
    void (*write_whole)(struct buf *out, struct reply *r);

    /* A stream. write_news follows each TOKEN and END event, which choice `index` has taken. */
    void (*write_news)(struct buf *out, struct reply *r, int index, const struct pawl_event *event);
    void (*write_heartbeat)(struct buf *out, struct reply *r);
    void (*write_failure)(struct buf *out, struct reply *r, int status,
                          const struct pawl_error *error);
};

/* For a stream in which the items of its one choice begin, grow and end in turn. */
struct item_frames {
    void (*begin)(struct buf *out, struct reply *r, size_t item);
    void (*grow)(struct buf *out, struct reply *r, size_t item, struct pawl_text piece);
    void (*end)(struct buf *out, struct reply *r, size_t item);
};

/* Calls `frames` for all that has not been sent. */
void format_write_items(struct buf *out, struct reply *r, const struct item_frames *frames);

/* A server-sent event with a name, which is its object's "type" too. Between the two calls go the
 * other members, each after a comma. */
void format_begin_event(struct buf *out, const char *type);
void format_end_event(struct buf *out);

/* Each appends a JSON string. */
void format_write_text(struct buf *out, const struct buf *text);
void format_write_model(struct buf *out, const struct reply *r);
void format_write_id(struct buf *out, const char *prefix, const struct reply *r, int choice,
                     size_t item);

/* Readies one of a choice's lists of logprobs for another entry, and returns it. */
struct buf *format_next_entry(struct buf *list);

/* Nine digits, which give back every bit of the float. */
void format_write_logprob(struct buf *out, float logprob);

#endif
