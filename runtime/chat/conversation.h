/* conversation.h: a conversation in OpenAI's form, checked and put in the form that templates read.
 *
 * In `messages`:
 *   - the role is system, user, assistant or tool, and the leading system messages are one;
 *   - content is a string, until python_history.h adds to it, and no member is null;
 *   - reasoning is under reasoning_content, and the arguments of a tool call are an object. */
#ifndef RUNTIME_CHAT_CONVERSATION_H
#define RUNTIME_CHAT_CONVERSATION_H

#include "runtime/chat/message.h"
#include "runtime/pawl.h"

struct conversation {
    json_t *variables; /* all that the template sees */
    json_t *messages;  /* borrowed from `variables`; never empty */
    bool has_tools;

    /* The strings that are not the client's: the roles, in the order of enum role, then the special
     * tokens. Messages refer to these very nodes, as some templates build a token from the role. */
    json_t *trusted;
};

/* `special_tokens` is an object of strings, or NULL. conversation_free is due even on failure. */
bool conversation_read(struct conversation *out, const struct pawl_chat *chat,
                       const json_t *special_tokens, struct pawl_error *err);
void conversation_free(struct conversation *c);

/* Whether message i has that role. */
bool conversation_has_role(const struct conversation *c, size_t i, enum role role);

/* Gives the user's role to system messages other than the first message: to `all`, or else to those
 * that the assistant is to reply to, or did. A message thus keeps its role as the chat grows. */
bool conversation_recast_late_system(struct conversation *c, bool all, struct pawl_error *err);

/* Puts an empty user message first, or after the system message. */
bool conversation_add_empty_user(struct conversation *c, struct pawl_error *err);

/* Appends to the content of the last message. */
bool conversation_extend_last(struct conversation *c, const char *text, struct pawl_error *err);

#endif
