/* unsupported.h: fields of OpenAI's, vLLM's and llama.cpp's APIs that would change the reply, and
 * that pawl cannot honour. To ignore one would be to answer another question than was asked. */
#ifndef SERVER_API_UNSUPPORTED_H
#define SERVER_API_UNSUPPORTED_H

#include "base/json.h"

/* Fails, naming the field, if the body gives one of them a value that asks for something. */
bool unsupported_check(const json_t *body, struct pawl_error *err);

#endif
