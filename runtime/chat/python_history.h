/* python_history.h: earlier calls, for a template that would leave them out.
 *
 * The first templates of LFM2 and LFM2.5 list tools but never read `tool_calls`: they expect a
 * turn's calls within its content, as the model wrote them. */
#ifndef RUNTIME_CHAT_PYTHON_HISTORY_H
#define RUNTIME_CHAT_PYTHON_HISTORY_H

#include "runtime/chat/conversation.h"

/* Whether the template with this source is one of those. */
bool python_history_is_needed(const char *source);

/* Appends the calls of each of the first n_messages to its content. That content becomes a joined
 * string, as template.h has them, in which only the two tags are not the client's. */
bool python_history_write(struct conversation *c, size_t n_messages, struct pawl_error *err);

#endif
