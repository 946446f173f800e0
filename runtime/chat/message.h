/* message.h: one message or tool in OpenAI's form. Errors name the field: messages[2].content. */
#ifndef RUNTIME_CHAT_MESSAGE_H
#define RUNTIME_CHAT_MESSAGE_H

#include "base/buf.h"
#include "base/json_tally.h"

#include <jansson.h>

enum role { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL, N_ROLES };

const char *message_role_name(enum role role);

/* Checks messages[index], and rewrites all but its role to the form given in conversation.h.
 * `arguments` tallies the JSON texts in the calls of all the messages, which are parsed here. */
bool message_normalize(json_t *message, size_t index, enum role *role, struct json_tally *arguments,
                       struct pawl_error *err);

bool message_check_tool(const json_t *tool, size_t index, struct pawl_error *err);

/* Sets a member, and takes `owned` even on failure. NULL stands for a failed allocation. */
bool message_set(json_t *object, const char *key, json_t *owned, struct pawl_error *err);

/* Sets the content, and frees `text`. */
bool message_take_content(json_t *message, struct buf *text, struct pawl_error *err);

#endif
