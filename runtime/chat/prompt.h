/* prompt.h: a conversation as text, through one chat template.
 *
 * Threads: any number may render at once, each with its own conversation. */
#ifndef RUNTIME_CHAT_PROMPT_H
#define RUNTIME_CHAT_PROMPT_H

#include "loader/template/template.h"
#include "runtime/chat/conversation.h"
#include "runtime/chat/tool_format.h"

struct prompt_format {
    struct template *template;
    bool takes_late_system; /* it renders a system message that follows other messages */
    bool knows_thinking;
    enum tool_format tool_format;
};

/* A NUL must follow the source. prompt_format_free accepts a zeroed struct, which is what a failure
 * leaves. */
bool prompt_format_init(struct prompt_format *f, const char *source, size_t n_bytes,
                        const json_t *special_tokens, struct pawl_error *err);
void prompt_format_free(struct prompt_format *f);

/* Fills `out` as template_render does, and may edit the conversation to suit the template. With
 * `leave_open`, the text ends where the content of the last message does. */
bool prompt_render(const struct prompt_format *f, struct template_output *out,
                   struct conversation *c, bool leave_open, struct pawl_error *err);

#endif
