#include "runtime/chat/chat.h"

#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "runtime/chat/prompt.h"
#include "runtime/chat/python_history.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A template, or why it cannot be had. */
struct choice {
    struct prompt_format format;
    bool omits_calls; /* of earlier turns, unless they are in the content */
    struct pawl_error fault;
};

struct chat {
    const struct tokenizer *tokenizer;
    const json_t *special_tokens;
    const char *source; /* of the usual template */
    struct buf file;    /* that holds it, if it is not the model's */
    struct choice usual, for_tools;
    bool has_tool_template;
};

static bool load_file(struct chat *c, const char *path, struct pawl_error *err) {
    if (!file_read(&c->file, path, err)) return false;
    if (text_starts_with(buf_text(&c->file), BYTE_ORDER_MARK))
        buf_consume(&c->file, strlen(BYTE_ORDER_MARK));
    const char *text = c->source = buf_text(&c->file);
    bool ok = strstr(text, "{{") || strstr(text, "{%") ||
              error_set(err, PAWL_BAD_INPUT, "expected a Jinja template, saved as UTF-8");
    c->usual.omits_calls = python_history_is_needed(text);
    ok = ok && prompt_format_init(&c->usual.format, text, c->file.n_bytes, c->special_tokens, err);
    if (!ok && err->status == PAWL_BAD_INPUT)
        error_field(err, "chat_template", "%s: %s", path, err->message);
    return ok;
}

/* Fails only for want of memory: any other fault is kept for the requests that meet it. */
static bool load_own(const struct chat *c, struct choice *choice, const char *source,
                     const char *origin, struct pawl_error *err) {
    struct pawl_error *fault = &choice->fault;
    if (!source) {
        error_field(fault, "messages",
                    "the model has no chat template; give it one with --chat-template FILE, or "
                    "send a plain prompt");
        return true;
    }
    choice->omits_calls = python_history_is_needed(source);
    if (prompt_format_init(&choice->format, source, strlen(source), c->special_tokens, fault))
        return true;
    if (fault->status != PAWL_BAD_INPUT) {
        *err = *fault;
        return false;
    }
    error_format(
        fault, PAWL_BAD_MODEL, "messages",
        "the model's chat template in %s cannot be used: %s; replace it with --chat-template FILE",
        origin, fault->message);
    log_warning("%s", fault->message);
    return true;
}

struct chat *chat_create(const struct tokenizer *tokenizer, const struct generation *generation,
                         const char *template_path, struct pawl_error *err) {
    struct chat *c = mem_zalloc(sizeof *c, err);
    if (!c) return NULL;
    c->tokenizer = tokenizer;
    c->special_tokens = generation->special_tokens;
    c->source = generation->chat_template;
    c->has_tool_template = !template_path && generation->tool_chat_template;

    bool ok = template_path ? load_file(c, template_path, err)
                            : load_own(c, &c->usual, generation->chat_template,
                                       generation->chat_template_origin, err);
    if (ok && c->has_tool_template)
        ok = load_own(c, &c->for_tools, generation->tool_chat_template,
                      generation->tool_chat_template_origin, err);
    if (ok) return c;
    chat_destroy(c);
    return NULL;
}

void chat_destroy(struct chat *c) {
    if (!c) return;
    prompt_format_free(&c->usual.format);
    prompt_format_free(&c->for_tools.format);
    buf_free(&c->file);
    mem_free(c);
}

const char *chat_source(const struct chat *c) { return c->source; }

enum tool_format chat_tool_format(const struct chat *c) {
    return (c->has_tool_template ? &c->for_tools : &c->usual)->format.tool_format;
}

bool chat_knows_thinking(const struct chat *c) { return c->usual.format.knows_thinking; }

static bool render(const struct chat *c, struct template_output *out, struct conversation *talk,
                   bool leave_open, struct pawl_error *err) {
    const struct choice *choice =
        talk->has_tools && c->has_tool_template ? &c->for_tools : &c->usual;
    if (!choice->format.template) {
        *err = choice->fault;
        return false;
    }
    const size_t n_closed = json_array_size(talk->messages) - leave_open;
    return (!choice->omits_calls || python_history_write(talk, n_closed, err)) &&
           prompt_render(&choice->format, out, talk, leave_open, err);
}

bool chat_encode(const struct chat *c, struct token_list *out, const struct pawl_chat *conversation,
                 struct pawl_error *err) {
    struct conversation talk;
    struct template_output prompt = {0};
    bool ok = conversation_read(&talk, conversation, c->special_tokens, err) &&
              render(c, &prompt, &talk, conversation->continue_final_message, err);
    conversation_free(&talk);

    /* The template writes BOS itself, where the model wants one. */
    const struct tokenizer_input in = {.text = buf_text(&prompt.text),
                                       .n_bytes = prompt.text.n_bytes,
                                       .plain = prompt.data,
                                       .n_plain = prompt.n_data};
    ok = ok && tokenizer_encode(c->tokenizer, out, &in, err);
    template_output_free(&prompt);
    return ok;
}
