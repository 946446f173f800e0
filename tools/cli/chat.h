/* chat.h: a conversation at a terminal. */
#ifndef TOOLS_CLI_CHAT_H
#define TOOLS_CLI_CHAT_H

#include "tools/cli/reply.h"

/* Answers messages from stdin until it ends. It handles SIGINT meanwhile. */
bool chat_at_terminal(const struct replier *r, struct pawl_error *err);

#endif
