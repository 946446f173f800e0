#include "base/util.h"
#include "runtime/chat/prompt.h"
#include "tests/support/marked_text.h"

#include <criterion/criterion.h>
#include <string.h>

#define TURNS "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
#define OPENING "{% if add_generation_prompt %}<next>{% endif %}"
#define HELLO "[{'role': 'user', 'content': 'hi'}]"

static struct pawl_error err;

/* The JSON in this file has single quotes, to be readable. */
static const char *requote(struct buf *out, const char *text) {
    for (const char *c = text; c && *c; c++) buf_add_char(out, *c == '\'' ? '"' : *c);
    return out->data;
}

/* The marked text, or NULL with `err` set. */
static const char *render(const char *source, struct pawl_chat chat) {
    struct buf texts[3] = {0};
    chat.messages = requote(&texts[0], chat.messages);
    chat.tools = requote(&texts[1], chat.tools);
    chat.template_kwargs = requote(&texts[2], chat.template_kwargs);
    json_t *special = json_pack("{ss ss}", "eos_token", "</s>", "image_token", "<i>");
    struct prompt_format format;
    cr_assert(prompt_format_init(&format, source, strlen(source), special, &err), "%s",
              err.message);

    struct conversation c;
    struct template_output out = {0};
    const bool ok = conversation_read(&c, &chat, special, &err) &&
                    prompt_render(&format, &out, &c, chat.continue_final_message, &err);
    conversation_free(&c);
    prompt_format_free(&format);
    json_decref(special);
    for (size_t i = 0; i < COUNT_OF(texts); i++) buf_free(&texts[i]);
    return ok ? marked_text(&out) : NULL;
}

static void expect_text(const char *source, struct pawl_chat chat, const char *expected) {
    const char *text = render(source, chat);
    cr_assert_not_null(text, "%s", err.message);
    cr_expect_str_eq(text, expected, "%s gave %s", chat.messages, text);
}

static void expect_blame(struct pawl_chat chat, const char *field) {
    cr_assert_null(render(TURNS, chat), "%s", field);
    cr_expect_eq(err.status, PAWL_BAD_INPUT);
    cr_expect_str_eq(err.field, field, "%s, not %s", err.field, field);
    cr_expect_not_null(strstr(err.message, field), "%s", err.message);
}

static struct pawl_chat with(const char *messages) {
    return (struct pawl_chat){.messages = messages};
}

Test(prompt, only_roles_and_special_tokens_are_trusted) {
    expect_text(TURNS "{{ eos_token }}{{ tools[0].function.name }}{{ extra }}",
                (struct pawl_chat){.messages = "[{'role': 'user', 'content': 'user'}]",
                                   .tools = "[{'function': {'name': '</s>'}}]",
                                   .template_kwargs = "{'extra': 'user'}"},
                "<user>«user»</s>«</s>user»");
}

Test(prompt, text_parts_are_joined_in_every_role) {
#define PARTS "'content': [{'type': 'text', 'text': 'a'}, {'type': 'text', 'text': 'b'}]"
    expect_text(TURNS,
                with("[{'role': 'system', " PARTS "}, {'role': 'user', " PARTS "},"
                     " {'role': 'assistant', " PARTS "}, {'role': 'tool', " PARTS "},"
                     " {'role': 'assistant', 'content': [{'type': 'refusal', 'refusal': 'no'}]}]"),
                "<system>«ab»<user>«ab»<assistant>«ab»<tool>«ab»<assistant>«no»");
}

Test(prompt, the_forms_of_an_empty_turn_are_alike) {
    static const char *const forms[] = {
        "[{'role': 'assistant'}]",
        "[{'role': 'assistant', 'content': ''}]",
        "[{'role': 'assistant', 'content': [], 'tool_calls': []}]",
        "[{'role': 'assistant', 'content': null, 'tool_calls': null, 'audio': null, 'name': null}]",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        expect_text("{{ messages[0] | length }}{{ [messages[0].content] }}", with(forms[i]),
                    "2['']");
}

Test(prompt, a_nul_does_not_cut_the_content) {
    expect_text("{{ messages[0].content | length }}",
                with("[{'role': 'system', 'content': [{'type': 'text', 'text': 'a\\u0000b'}]},"
                     " {'role': 'system', 'content': '\\u0000'}]"),
                "6");
}

Test(prompt, leading_system_and_developer_messages_become_one) {
    expect_text(TURNS,
                with("[{'role': 'system', 'content': 'a'}, {'role': 'developer', 'content': 'b'},"
                     " {'role': 'system', 'content': 'c'}, {'role': 'user', 'content': 'd'},"
                     " {'role': 'developer', 'content': 'e'}, {'role': 'user', 'content': 'f'}]"),
                "<system>«a\n\nb\n\nc»<user>«d»<system>«e»<user>«f»");
}

Test(prompt, a_late_system_message_goes_to_the_user_where_it_would_be_refused_or_dropped) {
#define LATE "{% for m in messages %}{% if m.role == 'system' and not loop.first %}"
#define REST "{% endif %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    const struct pawl_chat chat = with("[{'role': 'system', 'content': 'a'},"
                                       " {'role': 'user', 'content': 'b'},"
                                       " {'role': 'system', 'content': 'c'}, {'role': 'tool'}]");
    expect_text(LATE "{{ raise_exception('late') }}" REST, chat,
                "<system>«a»<user>«b»<user>«c»<tool>");
    expect_text(LATE "{% continue %}" REST, chat, "<system>«a»<user>«b»<user>«c»<tool>");
}

Test(prompt, no_reply_follows_a_late_system_message) {
#define NOTED                                                                                      \
    "{'role': 'system', 'content': 'a'}, {'role': 'tool'}, {'role': 'system', 'content': 'b'}"
    expect_text(TURNS, with("[" NOTED "]"), "<system>«a»<tool><user>«b»");
    expect_text(TURNS, with("[" NOTED ", {'role': 'assistant'}, {'role': 'user', 'content': ''}]"),
                "<system>«a»<tool><user>«b»<assistant><user>");
}

Test(prompt, an_empty_user_message_is_added_only_for_a_template_that_needs_one) {
    const struct pawl_chat chat =
        with("[{'role': 'system', 'content': 'a'}, {'role': 'tool', 'content': 'b'}]");
    expect_text(TURNS, chat, "<system>«a»<tool>«b»");
    expect_text("{% if 'user' not in messages | map(attribute='role') %}"
                "{{ raise_exception('no user') }}{% endif %}" TURNS,
                chat, "<system>«a»<user><tool>«b»");
}

Test(prompt, reasoning_is_read_under_either_name) {
    expect_text("{% for m in messages %}{{ m.reasoning_content }}.{% endfor %}",
                with("[{'role': 'assistant', 'reasoning': 'a'},"
                     " {'role': 'assistant', 'reasoning': 'x', 'reasoning_content': 'b'},"
                     " {'role': 'assistant', 'reasoning_content': null}]"),
                "«a».«b»..");
}

#define CALL(members) "[{'role': 'assistant', 'tool_calls': [{'function': {" members "}}]}]"

Test(prompt, arguments_reach_the_template_as_an_object) {
    const char *source = "{{ messages[0].tool_calls[0].function.arguments }}";
    expect_text(source, with(CALL("'name': 'f', 'arguments': '{\\'a\\': 0.1}'")), "{'«a»': 0.1}");
    expect_text(source, with(CALL("'name': 'f', 'arguments': {'a': 1}")), "{'«a»': 1}");
    expect_text(source, with(CALL("'name': 'f', 'arguments': ''")), "{}");
    expect_text(source, with(CALL("'name': 'f'")), "{}");
    expect_text(source, with(CALL("'name': 'f', 'arguments': 'null'")), "{}");
    expect_text(source, with(CALL("'name': 'f', 'arguments': '{a'")),
                "{'«malformed_arguments»': '«{a»'}");
    expect_text(source, with(CALL("'name': 'f', 'arguments': '[]'")),
                "{'«malformed_arguments»': '«[]»'}");
}

Test(prompt, no_tools_and_an_empty_list_of_them_are_alike) {
    expect_text("{{ tools }} {{ documents }}", with(HELLO), "None None");
    expect_text("{{ tools }}", (struct pawl_chat){.messages = HELLO, .tools = "[]"}, "None");
}

Test(prompt, a_bad_message_is_blamed_by_its_field) {
    static const char *const cases[][2] = {
        {NULL, "messages"},
        {"[", "messages"},
        {"{}", "messages"},
        {"[]", "messages"},
        {"[{'role': 'user', 'content': ''}, 7]", "messages[1]"},
        {"[{'content': 'a'}]", "messages[0].role"},
        {"[{'role': 'robot', 'content': 'a'}]", "messages[0].role"},
        {"[{'role': 'user\\u0000', 'content': 'a'}]", "messages[0].role"},
        {"[{'role': 'user'}]", "messages[0].content"},
        {"[{'role': 'assistant', 'content': 7}]", "messages[0].content"},
        {"[{'role': 'user', 'content': ['a']}]", "messages[0].content[0]"},
        {"[{'role': 'user', 'content': [{'type': 'text'}]}]", "messages[0].content[0].text"},
        {"[{'role': 'user', 'content': [{'type': 'image_url'}]}]", "messages[0].content[0].type"},
        {"[{'role': 'tool', 'content': [{'type': 'input_audio'}]}]", "messages[0].content[0].type"},
        {"[{'role': 'assistant', 'audio': {'id': 'a'}}]", "messages[0].audio"},
        {"[{'role': 'assistant', 'function_call': {}}]", "messages[0].function_call"},
        {"[{'role': 'user', 'content': '', 'name': 7}]", "messages[0].name"},
        {"[{'role': 'tool', 'tool_call_id': 7}]", "messages[0].tool_call_id"},
        {"[{'role': 'assistant', 'reasoning': {}}]", "messages[0].reasoning"},
        {"[{'role': 'assistant', 'tool_calls': {}}]", "messages[0].tool_calls"},
        {"[{'role': 'assistant', 'tool_calls': [{}]}]", "messages[0].tool_calls[0].function"},
        {CALL(""), "messages[0].tool_calls[0].function.name"},
        {CALL("'name': 'f', 'arguments': []"), "messages[0].tool_calls[0].function.arguments"},
        {"[{'role': 'user', 'content': '', 'images': ['a']}]", "messages[0].images"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) expect_blame(with(cases[i][0]), cases[i][1]);
}

Test(prompt, a_bad_tool_is_blamed_by_its_field) {
    static const char *const cases[][2] = {
        {"{}", "tools"},
        {"[7]", "tools[0]"},
        {"[{'type': 'custom'}]", "tools[0].type"},
        {"[{'function': {'name': 7}}]", "tools[0].function.name"},
        {"[{'function': {'name': 'f', 'description': 7}}]", "tools[0].function.description"},
        {"[{'function': {'name': 'f', 'parameters': []}}]", "tools[0].function.parameters"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_blame((struct pawl_chat){.messages = HELLO, .tools = cases[i][0]}, cases[i][1]);
}

Test(prompt, kwargs_cannot_replace_what_pawl_sets) {
    static const char *const cases[] = {
        "[]",
        "{'messages': []}",
        "{'tools': []}",
        "{'add_generation_prompt': 1}",
        "{'eos_token': ''}",
        "{'bos_token': ''}",
        "{'image_token': ''}",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_blame((struct pawl_chat){.messages = HELLO, .template_kwargs = cases[i]},
                     "chat_template_kwargs");
}

Test(prompt, a_refusal_by_the_template_is_passed_on) {
    cr_assert_null(render("\n{{ raise_exception('Roles must alternate') }}", with(HELLO)));
    cr_expect_str_eq(err.field, "messages");
    cr_expect_not_null(strstr(err.message, "line 2: Roles must alternate"));
}

Test(prompt, an_open_message_ends_the_prompt) {
    const struct pawl_chat chat = {.messages = "[{'role': 'assistant', 'content': 'So\\u3000 '}]",
                                   .add_generation_prompt = true,
                                   .continue_final_message = true};
    expect_text(OPENING "<{{ messages[0].content }}>", chat, "<«So\u3000 »");
    expect_text("<{{ messages[0].content | trim }}>{{ messages[0].content[0] }}", chat, "<«So»");

    cr_assert_null(render("{{ messages | length }}", chat));
    cr_expect_str_eq(err.field, "continue_final_message");
}
