/* routes.h: what a route is, and the functions that api.c's table makes routes of. */
#ifndef SERVER_API_ROUTES_H
#define SERVER_API_ROUTES_H

#include "server/api/request.h"

/* Writes a reply. Runs on the HTTP loop, so it must not wait or take long. `model` is NULL while it
 * loads. */
typedef void api_get_fn(struct buf *out, const struct api_model *model);

/* Writes a JSON reply to a JSON object. Runs on a worker. */
typedef bool api_post_fn(struct buf *out, const struct api_model *model, const json_t *body,
                         struct pawl_error *err);

/* Translates a JSON object into a request to generate. Runs on a worker. */
typedef bool api_read_fn(struct api_request *out, const json_t *body, struct pawl_error *err);

/* The times at which a route answers 503, unless it says otherwise. */
enum api_time { API_LOADING = 1, API_DRAINING = 2, API_FAILED = 4, API_ALWAYS = 7 };

/* Exactly one of the functions is set, but for the page at /, which has none. */
struct api_route {
    const char *path;
    api_get_fn *get;
    api_post_fn *post;
    api_read_fn *read;
    const char *content_type; /* of what `get` writes; NULL for JSON */
    unsigned also_when;       /* a set of api_time */
    bool is_public;           /* it needs no key, and is not logged */
};

api_get_fn api_get_metrics;                                                 /* metrics.c */
api_get_fn api_get_health, api_get_liveness, api_get_models, api_get_model; /* status.c */
api_post_fn api_post_tokenize, api_post_detokenize;                         /* tokens.c */
api_get_fn api_get_tokenizer_info;                                          /* tokens.c */
api_read_fn api_read_chat;                                                  /* chat.c */
api_read_fn api_read_completion;                                            /* completions.c */
api_read_fn api_read_response;                                              /* responses.c */
api_read_fn api_read_message;                                               /* messages.c */
api_post_fn api_post_count_tokens;                                          /* messages.c */

/* What shapes the prompt of /v1/chat/completions, which /tokenize takes too. */
struct turn;
bool api_read_chat_turn(struct turn *t, const json_t *body, struct pawl_error *err);

#endif
