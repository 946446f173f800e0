/* errors.h: failures, as OpenAI's and Anthropic's error objects. */
#ifndef SERVER_API_ERRORS_H
#define SERVER_API_ERRORS_H

#include "server/http/exchange.h"

#define API_JSON "application/json"

/* `status` is the HTTP status that goes with it. */
void api_write_openai_error(struct buf *out, int status, const struct pawl_error *error);
void api_write_anthropic_error(struct buf *out, int status, const struct pawl_error *error);

/* In the form that a client of the request's path expects. */
void api_reply_error(struct http_exchange *x, int status, const struct pawl_error *error);

/* The same for a failure that no field is to blame for. */
void api_refuse(struct http_exchange *x, int status, const char *format, ...) PRINTF_LIKE(3);

#endif
