#include "runtime/chat/prompt.h"

#include "base/utf8.h"
#include "loader/template/unicode.h"
#include "runtime/chat/thinking.h"

#include <string.h>

/* Appended to the message that is to stay open, to find its end in the output. The space after it
 * shows whether the template trims. */
#define END_MARKER "PAWL_END_OF_OPEN_MESSAGE"

#define LATE_NOTE "PAWL_LATE_NOTE"

static bool render(const struct prompt_format *f, struct template_output *out,
                   const struct conversation *c, struct pawl_error *err) {
    const struct template_input in = {.variables = c->variables, .trusted = c->trusted};
    if (template_render(f->template, out, &in, err)) return true;
    if (err->status != PAWL_BAD_INPUT) return false;
    return error_field(err, "messages", "the chat template cannot render these messages: %s",
                       err->message);
}

/* Some templates refuse a late system message, and some drop it without a word. */
static bool probe_late_system(struct prompt_format *f, const json_t *special_tokens,
                              struct pawl_error *err) {
    const struct pawl_chat sample = {.messages =
                                         "[{\"role\": \"system\", \"content\": \"a\"},"
                                         " {\"role\": \"user\", \"content\": \"b\"},"
                                         " {\"role\": \"assistant\", \"content\": \"c\"},"
                                         " {\"role\": \"system\", \"content\": \"" LATE_NOTE "\"},"
                                         " {\"role\": \"user\", \"content\": \"d\"}]"};
    struct conversation c;
    struct template_output out = {0};
    struct pawl_error fault;
    const bool rendered =
        conversation_read(&c, &sample, special_tokens, &fault) && render(f, &out, &c, &fault);
    f->takes_late_system = strstr(buf_text(&out.text), LATE_NOTE) != NULL;
    template_output_free(&out);
    conversation_free(&c);
    if (rendered || fault.status == PAWL_BAD_INPUT) return true;
    *err = fault;
    return false;
}

bool prompt_format_init(struct prompt_format *f, const char *source, size_t n_bytes,
                        const json_t *special_tokens, struct pawl_error *err) {
    *f = (struct prompt_format){.template = template_create(source, n_bytes, err),
                                .knows_thinking =
                                    strstr(source, THINKING_OPEN) || strstr(source, THINKING_CLOSE),
                                .tool_format = tool_format_detect(source)};
    if (f->template && probe_late_system(f, special_tokens, err)) return true;
    prompt_format_free(f);
    return false;
}

void prompt_format_free(struct prompt_format *f) {
    template_destroy(f->template);
    *f = (struct prompt_format){0};
}

static bool has_user(const struct conversation *c) {
    for (size_t i = 0; i < json_array_size(c->messages); i++)
        if (conversation_has_role(c, i, ROLE_USER)) return true;
    return false;
}

/* Agents that shorten their history may cut every user message, which some templates refuse. */
static bool render_with_fallback(const struct prompt_format *f, struct template_output *out,
                                 struct conversation *c, struct pawl_error *err) {
    struct pawl_error fault;
    if (render(f, out, c, &fault)) return true;
    if (fault.status == PAWL_BAD_INPUT && !has_user(c))
        return conversation_add_empty_user(c, err) && render(f, out, c, err);
    *err = fault;
    return false;
}

static size_t without_final_space(const char *text, size_t n_bytes) {
    while (n_bytes) {
        const size_t start = utf8_previous(text, n_bytes);
        uint32_t code;
        if (utf8_decode(text + start, n_bytes - start, &code) <= 0 || !unicode_is_space(code))
            break;
        n_bytes = start;
    }
    return n_bytes;
}

static bool cut_at_marker(struct template_output *out, struct pawl_error *err) {
    const size_t n_marker = strlen(END_MARKER);
    const char *text = buf_text(&out->text), *end = text + out->text.n_bytes, *last = NULL;
    for (const char *at = text; (at = memmem(at, (size_t)(end - at), END_MARKER, n_marker)); at++)
        last = at;
    if (!last) {
        template_output_free(out);
        return error_field(err, "continue_final_message",
                           "the final message cannot be continued: the chat template leaves its "
                           "content out");
    }
    const size_t n_before = (size_t)(last - text);
    const bool trims = last[n_marker] != ' ';
    template_output_truncate(out, trims ? without_final_space(text, n_before) : n_before);
    return true;
}

bool prompt_render(const struct prompt_format *f, struct template_output *out,
                   struct conversation *c, bool leave_open, struct pawl_error *err) {
    if (!conversation_recast_late_system(c, !f->takes_late_system, err)) return false;
    if (!leave_open) return render_with_fallback(f, out, c, err);
    return conversation_extend_last(c, END_MARKER " ", err) &&
           render_with_fallback(f, out, c, err) && cut_at_marker(out, err);
}
