#include "runtime/rules.h"

#include "base/json.h"
#include "base/mem.h"
#include "base/util.h"
#include "runtime/chat/chat.h"
#include "runtime/chat/message.h"
#include "runtime/chat/tool_call.h"
#include "runtime/chat/tool_types.h"
#include "runtime/engine.h"
#include "runtime/sample/lexicon.h"
#include "runtime/settings.h"

#include <string.h>

void pawl_rules_options_init(struct pawl_rules_options *options, size_t size) {
    const struct pawl_rules_options ours = {.size = sizeof ours,
                                            .is_chat = true,
                                            .parallel_tool_calls = true,
                                            .thinking_token_budget = -1};
    settings_export(options, size, &ours);
}

static bool check_at_least(int value, int least, const char *field, struct pawl_error *err) {
    return value >= least ||
           error_field(err, field, "%s must be %d or more, not %d", field, least, value);
}

static bool check_options(const struct pawl_rules_options *opt, struct pawl_error *err) {
    if ((unsigned)opt->tool_choice > PAWL_TOOLS_REQUIRED)
        return error_field(err, "tool_choice", "tool_choice has the unknown value %d",
                           (int)opt->tool_choice);
    if (opt->tool_name && opt->tool_choice != PAWL_TOOLS_REQUIRED)
        return error_field(err, "tool_choice",
                           "tool_name needs a tool_choice that requires a call");
    if (!opt->is_chat && opt->tools)
        return error_field(err, "tools", "tools are for the turns of a chat only");
    if (!opt->is_chat && opt->thinking_token_budget >= 0)
        return error_field(err, "thinking_token_budget",
                           "thinking_token_budget is for the turns of a chat only");
    return check_at_least(opt->thinking_token_budget, -1, "thinking_token_budget", err) &&
           check_at_least(opt->max_tool_call_tokens, 0, "max_tool_call_tokens", err) &&
           check_at_least(opt->max_tool_call_repeats, 0, "max_tool_call_repeats", err);
}

/* Leaves *out NULL for no text, and for JSON's null. */
static bool parse(json_t **out, const char *text, const char *field, struct pawl_error *err) {
    if (!text) return true;
    json_t *value = json_parse(text, strlen(text), err);
    if (!value && err->status == PAWL_BAD_INPUT)
        return error_field(err, field, "%s: %s", field, err->message);
    *out = json_is_null(value) ? NULL : value;
    return value != NULL;
}

static bool read_tools(struct pawl_rules *r, struct pawl_error *err) {
    const struct pawl_rules_options *opt = &r->options;
    if (!parse(&r->tools, opt->tools, "tools", err)) return false;
    if (r->tools && !json_is_array(r->tools))
        return error_field(err, "tools", "tools must be an array");
    for (size_t i = 0; i < json_array_size(r->tools); i++) {
        const json_t *tool = json_array_get(r->tools, i);
        if (!message_check_tool(tool, i, err) ||
            !tool_call_check_name(chat_tool_format(r->setup->chat), tool, err))
            return false;
    }
    if (opt->tool_name) r->named_tool = tool_find(r->tools, opt->tool_name, strlen(opt->tool_name));
    if (!json_array_size(r->tools)) {
        json_decref(r->tools);
        r->tools = NULL;
    }
    if (opt->tool_choice == PAWL_TOOLS_REQUIRED && !r->tools)
        return error_field(err, "tool_choice",
                           "tool_choice requires a call, but there are no tools");
    if (opt->tool_name && !r->named_tool)
        return error_field(err, "tool_choice", "tool_choice names %.100s, which is not in tools",
                           opt->tool_name);
    if (r->tools && opt->tool_choice != PAWL_TOOLS_NONE && !chat_tool_format(r->setup->chat))
        return error_field(
            err, "tools",
            "tools are unsupported with this model: its chat template has no calls "
            "in the format of Qwen, Hermes, Llama 3, Nemotron or LFM2; leave tools out, or "
            "replace the template with --chat-template FILE");
    return true;
}

static bool make_grammar(struct pawl_rules *r, const json_t *tools, struct pawl_error *err) {
    const struct pawl_rules_options *opt = &r->options;
    const bool must_call = opt->tool_choice == PAWL_TOOLS_REQUIRED;
    const char *field = must_call ? "tool_choice" : "json_schema";
    if (!r->grammar_is_of_a_call && !r->setup->generation.n_end_tokens)
        return error_field(err, field, "%s needs a model that has an end token", field);
    const enum tool_format format = chat_tool_format(r->setup->chat);
    const bool may_hold_many = !r->grammar_is_of_a_call || tool_format_tags(format)->hold_list;
    const struct grammar_source source = {.schema = must_call ? NULL : r->schema,
                                          .strict = opt->strict,
                                          .tools = tools,
                                          .tool_format = format,
                                          .tool_name = opt->tool_name,
                                          .parallel_calls =
                                              opt->parallel_tool_calls && may_hold_many};
    return (r->grammar = grammar_create(&source, err)) != NULL;
}

static bool check_budget(const struct pawl_rules *r, struct pawl_error *err) {
    const struct lexicon *x = r->setup->lexicon;
    for (size_t i = 0; i < COUNT_OF(x->closers); i++)
        if (r->options.thinking_token_budget >= 0 && x->closers[i] < 0)
            return error_field(
                err, "thinking_token_budget",
                "thinking_token_budget needs a model that can write " THINKING_CLOSE);
    return true;
}

static bool has_strict_tool(const json_t *tools) {
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (tool_is_strict(json_array_get(tools, i))) return true;
    return false;
}

static bool compile(struct pawl_rules *r, struct pawl_error *err) {
    const enum pawl_tool_choice choice = r->options.tool_choice;
    const enum tool_format format = r->tools ? chat_tool_format(r->setup->chat) : TOOL_FORMAT_NONE;
    const bool may_call = format != TOOL_FORMAT_NONE && choice != PAWL_TOOLS_NONE;
    const bool is_free = !r->schema && choice != PAWL_TOOLS_REQUIRED;
    r->grammar_is_of_a_call = is_free && may_call && has_strict_tool(r->tools);
    if ((!is_free || r->grammar_is_of_a_call) && !make_grammar(r, may_call ? r->tools : NULL, err))
        return false;

    /* A call within reasoning would escape the grammar. */
    const char *tag = tool_format_tags(format)->open;
    if (*tag && (!may_call || r->grammar)) r->banned_tag = tag;
    r->bans_bare_call = format == TOOL_FORMAT_LLAMA3 && is_free && (!may_call || r->grammar);
    return !rules_need_guide(r) ||
           (lexicon_prepare(r->setup->lexicon, r->grammar != NULL, err) && check_budget(r, err));
}

void pawl_rules_destroy(struct pawl_rules *r) {
    if (!r) return;
    grammar_destroy(r->grammar);
    json_decref(r->tools);
    json_decref(r->schema);
    mem_free(r);
}

struct pawl_rules *rules_create(const struct setup *s, const struct pawl_rules_options *options,
                                struct pawl_error *err) {
    struct pawl_rules *r = mem_zalloc(sizeof *r, err);
    if (!r) return NULL;
    r->setup = s;
    struct pawl_rules_options *opt = &r->options;
    pawl_rules_options_init(opt, sizeof *opt);
    if (!settings_adopt(opt, options, "pawl_rules_options", err) || !check_options(opt, err) ||
        !read_tools(r, err) || !parse(&r->schema, opt->json_schema, "json_schema", err) ||
        !compile(r, err)) {
        pawl_rules_destroy(r);
        return NULL;
    }
    opt->tools = opt->tool_name = opt->json_schema = NULL;
    return r;
}

struct pawl_rules *pawl_rules_create(const struct pawl_engine *e,
                                     const struct pawl_rules_options *options,
                                     struct pawl_error *err) {
    return rules_create(&e->setup, options, err);
}
