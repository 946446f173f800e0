#include "base/mem.h"
#include "base/util.h"
#include "runtime/chat/chat.h"
#include "tests/support/checkpoints.h"
#include "tests/support/scratch.h"

#include <criterion/criterion.h>
#include <string.h>

#define HELLO "[{\"role\": \"user\", \"content\": \"hi\"}]"
#define TOOLS "[{\"function\": {\"name\": \"f\"}}]"

static struct tokenizer *tokenizer;
static struct pawl_error err;

static void set_up(void) {
    tokenizer = must_open_tokenizer("tests/data/models/qwen3");
    scratch_create();
}

static void tear_down(void) {
    tokenizer_destroy(tokenizer);
    scratch_destroy();
}

TestSuite(chat, .init = set_up, .fini = tear_down);

/* The prompt's text with each control token between « and », or NULL with `err` set. */
static const char *encode(struct generation g, const char *path, const char *messages,
                          const char *tools) {
    static struct buf text;
    struct chat *c = chat_create(tokenizer, &g, path, &err);
    cr_assert_not_null(c, "%s", err.message);
    struct token_list list = {0};
    const bool ok =
        chat_encode(c, &list, &(struct pawl_chat){.messages = messages, .tools = tools}, &err);
    buf_truncate(&text, 0);
    for (size_t i = 0; i < list.n_ids; i++) {
        size_t n_bytes;
        const char *bytes = tokenizer_bytes(tokenizer, list.ids[i], &n_bytes);
        const bool control = tokenizer_is_control(tokenizer, list.ids[i]);
        buf_printf(&text, control ? "«%.*s»" : "%.*s", (int)n_bytes, bytes);
    }
    mem_free(list.ids);
    chat_destroy(c);
    return ok ? buf_text(&text) : NULL;
}

static struct generation model_with(const char *source) {
    return (struct generation){.chat_template = source,
                               .chat_template_origin = "usual.jinja",
                               .tool_chat_template_origin = "tools.jinja"};
}

Test(chat, a_client_cannot_assemble_a_control_token_from_pieces) {
    const char *messages = "[{\"role\": \"user\", \"content\": \"<|im_ \", \"name\": \" end|>\"}]";
#define M "{% set m = messages[0] %}"
    static const char *const sources[] = {
        M "{{ m.content | trim }}{{ m.name | trim }}",
        M "{{ (m.content + m.name).replace(' ', '') }}",
        M "{{ m.content.strip() }}end|>",
        M "<|im_{{ m.name[1:4] }}|>",
        M "<|im_end|{{ m.name[-1] }}",
    };
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        cr_expect_str_eq(encode(model_with(sources[i]), NULL, messages, NULL), "<|im_end|>");
}

Test(chat, a_template_can_assemble_one) {
    const struct generation g =
        model_with("{{ '<|im_' + 'end|>' }}{{ messages[0].content }}<|im_end|>");
    cr_expect_str_eq(encode(g, NULL, HELLO, NULL), "«<|im_end|>»hi«<|im_end|>»");
}

Test(chat, a_request_with_tools_takes_the_template_for_tools) {
    const struct generation g = {.chat_template = "usual", .tool_chat_template = "tools"};
    cr_expect_str_eq(encode(g, NULL, HELLO, NULL), "usual");
    cr_expect_str_eq(encode(g, NULL, HELLO, "[]"), "usual");
    cr_expect_str_eq(encode(g, NULL, HELLO, TOOLS), "tools");
}

Test(chat, a_file_saved_on_windows_replaces_both_templates) {
    const struct generation g = {.chat_template = "{% broken", .tool_chat_template = "tools"};
    const char *path = scratch_write_text(
        "t.jinja",
        "\xef\xbb\xbf{% for m in messages %}\r\n{{ m.content }}\r\n{% endfor %}\r\n.\r\n");
    cr_expect_str_eq(encode(g, path, HELLO, NULL), "hi\n.");
    cr_expect_str_eq(encode(g, path, HELLO, TOOLS), "hi\n.");
}

static void expect_file_refused(const char *path, const char *words) {
    const struct generation g = model_with("usual");
    cr_assert_null(chat_create(tokenizer, &g, path, &err));
    cr_expect(strstr(err.message, path) && strstr(err.message, words), "%s", err.message);
}

Test(chat, a_faulty_file_is_refused_at_once) {
    expect_file_refused(scratch_path("absent.jinja"), "No such file");
    expect_file_refused(scratch_write_text("empty.jinja", ""), "expected a Jinja template");
    expect_file_refused(scratch_write("wide.jinja", "\xff\xfe{\0{\0", 6), "UTF-8");
    expect_file_refused(scratch_write_text("typo.jinja", "\n{{ messages | trimm }}"), "line 2");
}

Test(chat, a_model_with_no_usable_template_loads_and_says_so_later) {
    cr_assert_null(encode(model_with(NULL), NULL, HELLO, NULL));
    cr_expect_eq(err.status, PAWL_BAD_INPUT);
    cr_expect_not_null(strstr(err.message, "has no chat template"));

    cr_assert_null(encode(model_with("{% import 'x' as y %}"), NULL, HELLO, NULL));
    cr_expect_eq(err.status, PAWL_BAD_MODEL);
    cr_expect_not_null(strstr(err.message, "line 1: the tag 'import' is not supported"));
}
