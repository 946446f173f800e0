/* request.h: the one form that every route's request to generate takes. */
#ifndef SERVER_API_REQUEST_H
#define SERVER_API_REQUEST_H

#include "base/arena.h"
#include "server/api/api.h"
#include "server/api/body.h"

enum {
    API_MAX_N = 128,           /* choices for each prompt */
    API_MAX_CHOICES = 1024,    /* for all of a request's prompts together */
    API_MAX_NAME_BYTES = 4096, /* of a salt or a client, which each choice hashes */
};

struct api_prompt {
    struct pawl_tokens tokens;
    struct pawl_text echo;  /* what each choice's text starts with */
    size_t n_added_tokens;  /* those at the start, such as BOS, that are no part of `echo` */
    bool *has_prefix_space; /* under echo, by token: it starts with a space that `echo` lacks */
};

/* Holds no pointer into the JSON that it was read from. */
struct api_request {
    const struct api_model *model;
    const struct api_format *format;
    struct arena arena;

    struct api_prompt *prompts;
    int n_prompts;
    const char *prompt_field; /* what the route calls them */
    const char *stop_field;   /* and its stop strings */
    int n;                    /* choice i answers prompt i / n */

    struct pawl_sampling sampling;
    struct pawl_request_options options; /* all that the choices share */
    struct pawl_rules *rules;            /* those of `options` */
    size_t n_rules_bytes;                /* roughly, of their tools and schema */
    bool stream;

    bool include_usage, continuous_usage, return_drafted; /* for chunks.c */
    const void *for_format;                               /* anything else, in the arena */
};

/* Sets the defaults. The request points into itself, so it must not move. */
void api_request_init(struct api_request *r, const struct api_model *model);
void api_request_free(struct api_request *r);

/* Reads the fields that all routes spell alike, and refuses those that pawl cannot honour. */
bool api_request_read(struct api_request *r, const json_t *body, struct pawl_error *err);

/* For a route that has its own name for max_tokens, or for stop. */
bool api_request_read_limit(struct api_request *r, const json_t *body, const char *name,
                            struct pawl_error *err);
bool api_request_read_stops(struct api_request *r, const json_t *body, const char *name,
                            struct pawl_error *err);

/* Takes the member `name` of `object`, if it is there, as the name of who sent the request. */
bool api_request_read_client(struct api_request *r, const json_t *object, const char *name,
                             struct pawl_error *err);

/* Makes `n_prompts` empty prompts, for the route to fill from its field `field`. */
bool api_request_add_prompts(struct api_request *r, size_t n_prompts, const char *field,
                             struct pawl_error *err);

static inline int api_request_n_choices(const struct api_request *r) { return r->n_prompts * r->n; }

/* What the engine is asked for one choice, but for the callback. */
struct pawl_request_options api_request_choice(const struct api_request *r, int index);

/* Roughly the memory that it keeps until it ends, with the engine's copies for each choice. */
size_t api_request_bytes(const struct api_request *r);

/* Whether the engine would take every choice. */
bool api_request_check(const struct api_request *r, struct pawl_error *err);

#endif
