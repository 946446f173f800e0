/* responses.h: what the reading of a request to /v1/responses leaves for the writing of its reply.
 */
#ifndef SERVER_API_RESPONSES_H
#define SERVER_API_RESPONSES_H

#include "server/api/format.h"

/* A function of a namespace, and the one name by which the model knows it. */
struct nested_function {
    const char *flat_name, *space, *name;
    const struct nested_function *next;
};

/* The request's `for_format`. */
struct responses_notes {
    const char *settings; /* the members that a response repeats, each after a comma */
    const struct nested_function *nested;
};

extern const struct api_format responses_format;

#endif
