/* chat.h: a conversation becomes a prompt, through the model's own template.
 *
 * Only the template can produce a control token. Whatever came from the client stays text.
 *
 * Threads: any number at once. */
#ifndef RUNTIME_CHAT_CHAT_H
#define RUNTIME_CHAT_CHAT_H

#include "loader/generation.h"
#include "runtime/chat/tool_format.h"
#include "runtime/pawl.h"

struct chat;

/* Borrows both for its whole life. `template_path`, if not NULL, is a file that replaces the
 * model's template; a fault in it is an error here. A model whose own template is missing or
 * cannot be parsed still loads, and each chat_encode says what is wrong. The second is
 * PAWL_BAD_MODEL, and gets a warning here. */
struct chat *chat_create(const struct tokenizer *tokenizer, const struct generation *generation,
                         const char *template_path, struct pawl_error *err);
void chat_destroy(struct chat *c);

/* Of the usual template, or NULL. */
const char *chat_source(const struct chat *c);

/* How the model writes calls, by the template that renders tools. */
enum tool_format chat_tool_format(const struct chat *c);

/* Whether the template has <think> in it, so that the model can be expected to reason. */
bool chat_knows_thinking(const struct chat *c);

/* Appends the prompt's tokens. A conversation that is malformed, or that the template refuses, is
 * PAWL_BAD_INPUT with the field named. */
bool chat_encode(const struct chat *c, struct token_list *out, const struct pawl_chat *conversation,
                 struct pawl_error *err);

#endif
