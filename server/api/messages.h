/* messages.h: how the replies of Anthropic's /v1/messages are framed. */
#ifndef SERVER_API_MESSAGES_H
#define SERVER_API_MESSAGES_H

#include "server/api/format.h"

extern const struct api_format messages_format;

#endif
