/* An input is a template, and then its variables. If those have messages, it renders a chat. */
#include "base/utf8.h"
#include "runtime/chat/prompt.h"
#include "tests/fuzz/fuzz.h"

static void check_output(struct template_output *out) {
    REQUIRE(utf8_valid(buf_text(&out->text), out->text.n_bytes));
    size_t earliest = 0;
    for (size_t i = 0; i < out->n_data; i++) {
        const struct text_span span = out->data[i];
        REQUIRE(span.start >= earliest && span.start + span.n_bytes <= out->text.n_bytes);
        earliest = span.start + span.n_bytes + 1;
    }
    template_output_free(out);
}

static void render_plain(struct bytes source, const json_t *variables) {
    struct pawl_error err = {0};
    struct template *tp = template_create(source.data, source.n, &err);
    if (!fuzz_succeeded(tp, &err)) return;
    const struct template_input in = {.variables = variables};
    struct template_output out = {0};
    if (fuzz_succeeded(template_render(tp, &out, &in, &err), &err)) check_output(&out);
    template_destroy(tp);
}

static void render_chat(struct bytes source, const json_t *variables) {
    struct buf messages = {0}, tools = {0};
    json_write(&messages, json_object_get(variables, "messages"));
    if (json_object_get(variables, "tools"))
        json_write(&tools, json_object_get(variables, "tools"));
    const bool leave_open = json_is_true(json_object_get(variables, "continue_final_message"));
    const struct pawl_chat chat = {.messages = messages.data,
                                   .tools = tools.data,
                                   .add_generation_prompt = !leave_open,
                                   .continue_final_message = leave_open};
    json_t *special = json_pack("{ss ss}", "bos_token", "<s>", "eos_token", "</s>");
    char *text = fuzz_string(source);

    struct pawl_error err = {0};
    struct conversation talk;
    struct prompt_format format = {0};
    struct template_output out = {0};
    if (fuzz_succeeded(conversation_read(&talk, &chat, special, &err) &&
                           prompt_format_init(&format, text, source.n, special, &err) &&
                           prompt_render(&format, &out, &talk, leave_open, &err),
                       &err))
        check_output(&out);

    prompt_format_free(&format);
    conversation_free(&talk);
    mem_free(text);
    json_decref(special);
    buf_free(&messages);
    buf_free(&tools);
}

void fuzz_jinja(struct bytes input) {
    static json_t *usual;
    struct pawl_error err;
    REQUIRE(usual || (usual = json_parse_file("tests/loader/template/variables.json", &err)));

    const struct bytes source = fuzz_section(&input);
    json_t *own = input.n ? fuzz_json(input) : NULL;
    if (json_object_get(own, "messages"))
        render_chat(source, own);
    else
        render_plain(source, json_is_object(own) ? own : usual);
    json_decref(own);
}
