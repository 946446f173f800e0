/* chunks.h: the format that chat and completions share: an object with choices, or a stream of
 * chunks with one choice each. A choice's items hold only the text that has not been sent. */
#ifndef SERVER_API_CHUNKS_H
#define SERVER_API_CHUNKS_H

#include "server/api/format.h"

/* What the two routes differ in. */
struct chunk_style {
    const char *object, *chunk_object;

    /* OpenAI's client counts the logprobs in a chat's first chunk twice, so that must have none. */
    bool opens_without_logprobs;

    /* That client also fails unless the choices of a chat first appear in order. */
    bool opens_in_order;

    /* Write what `c` holds, as choice `index`: the member with the text; the value of "logprobs".
     */
    void (*write_text)(struct buf *out, const struct reply *r, int index,
                       const struct api_choice *c);
    void (*write_logprobs)(struct buf *out, const struct api_choice *c);
};

extern const struct api_format chat_format, completions_format;

/* Reads the fields that shape such a reply: n, stream_options and the like. */
bool chunks_read(struct api_request *r, const json_t *body, struct pawl_error *err);

/* Whether an item, or any of a choice's, is of that kind and has something to send. */
bool chunks_is_news(const struct api_item *item, enum pawl_part_kind kind);
bool chunks_has_news(const struct api_choice *c, enum pawl_part_kind kind);

/* The texts of the items of that kind, as one JSON string. */
void chunks_write_joined(struct buf *out, const struct api_choice *c, enum pawl_part_kind kind);

void chunks_write_whole(struct buf *out, struct reply *r);
void chunks_write_news(struct buf *out, struct reply *r, int index, const struct pawl_event *event);
void chunks_write_heartbeat(struct buf *out, struct reply *r);
void chunks_write_failure(struct buf *out, struct reply *r, int status,
                          const struct pawl_error *error);

/* Those four, as members of a struct api_format. */
#define CHUNKS_WRITERS                                                                             \
    .write_whole = chunks_write_whole, .write_news = chunks_write_news,                            \
    .write_heartbeat = chunks_write_heartbeat, .write_failure = chunks_write_failure

#endif
