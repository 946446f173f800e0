/* call_text.c: the nodes that spell tool calls, in the formats of runtime/chat/tool_format.h. */
#include "runtime/grammar/network.h"

#include "runtime/chat/tool_types.h"
#include "runtime/grammar/grammar.h"
#include "runtime/grammar/regex.h"

#include <string.h>

#define OTHER_KEY "^[\\w.-]{1,64}$"
#define SPACE_AFTER_COMMA "^ ?$"

/* Nemotron's models end a turn's last call with a line break. Were it refused, or did it call for
 * another call, they could not stop as they have learnt to. */
#define BREAK_AFTER_CALLS "^\n?$"

enum { MAX_TOOLS = 4096 };

int32_t call_after_comma(struct builder *b, int32_t next) {
    return network_literal(b, ",", network_pattern(b, SPACE_AFTER_COMMA, next));
}

const struct lexeme *call_other_key(struct builder *b, const struct shape *s,
                                    enum spelling spelling, bool strict) {
    if (strict && s->rest_key->n_places) {
        error_set(b->c->err, PAWL_BAD_INPUT,
                  "\"propertyNames\" at # cannot be enforced in this model's calls");
        return NULL;
    }
    const struct regex_texts *t = regex_compile(b->c, OTHER_KEY, strlen(OTHER_KEY));
    const struct automaton *unlisted = t ? shape_other_names(b->c, s) : NULL;
    const struct automaton *keys =
        unlisted ? automaton_intersect(b->c, t->automaton, unlisted) : NULL;
    return keys ? lexeme_create(b->c, keys, spelling, t->min_length, t->max_length) : NULL;
}

/* ---- Arguments as XML ---- */

struct xml {
    struct builder *b;
    const struct automaton *raw; /* every text that a value can hold */
    bool strict;                 /* the tool at hand is */
};

static int32_t refuse(const struct xml *x, const char *keywords) {
    error_set(x->b->c->err, PAWL_BAD_INPUT, "%s cannot be enforced in this model's XML", keywords);
    return network_fail(x->b);
}

/* Returns NO_NODE, though nothing has failed, if the pattern is too much. */
static int32_t raw_string(const struct xml *x, const struct lexeme *string, int32_t next) {
    struct compiler *c = x->b->c;
    const int64_t max_steps =
        string->automaton == &automaton_any ? c->max_steps : compiler_ration(c);
    const struct automaton *a = automaton_intersect(c, string->automaton, x->raw);
    const struct lexeme *l =
        a ? lexeme_create(c, a, SPELLING_RAW, string->min_length, string->max_length) : NULL;
    c->max_steps = max_steps;
    return !l && c->err->status == PAWL_BAD_INPUT ? NO_NODE : network_lexeme(x->b, l, next);
}

/* Qwen3.5's template writes booleans as Python does, so its models may too. */
static int32_t raw_constants(const struct xml *x, const struct shape *s, int32_t next) {
    struct builder *b = x->b;
    struct word *words = compiler_array(b->c, s->n_constants, sizeof *words);
    const json_t **others = compiler_array(b->c, s->n_constants, sizeof *others);
    if (!words || !others) return network_fail(b);
    struct shape json = {SHAPE_CONSTANTS, .constants = others};
    size_t n_words = 0;
    for (size_t i = 0; i < s->n_constants; i++) {
        const json_t *value = s->constants[i];
        const struct word word = {json_string_value(value), json_string_length(value)};
        if (word.text && automaton_accepts(x->raw, word.text, word.n_bytes))
            words[n_words++] = word;
        if (json_is_true(value)) words[n_words++] = (struct word){"True", strlen("True")};
        if (json_is_false(value)) words[n_words++] = (struct word){"False", strlen("False")};
        if (!word.text) others[json.n_constants++] = value;
    }
    const int32_t raw = network_automaton(b, automaton_of_words(b->c, words, n_words, false), next);
    return network_either(b, raw, json_text_shape(b, &json, next));
}

/* A rule of its own, as loops within a rule cannot nest. */
static int32_t json_value(struct builder *b, const struct shape *s, int32_t next) {
    return network_add(b,
                       (struct node){NODE_CALL, next, .other = json_text_shape(b, s, RETURN_NODE)});
}

/* From the ">" after the key to the end of the parameter. */
static int32_t xml_value(const struct xml *x, const struct rule *rule, int32_t next) {
    struct builder *b = x->b;
    if (!rule->is_possible || b->failed) return NO_NODE;
    next = network_literal(b, "\n" TOOL_PARAMETER_CLOSE "\n", next);
    int32_t value = NO_NODE;
    for (const struct shape *s = rule->shapes; s && !b->failed; s = s->next) {
        if (!s->is_possible) continue;
        value = network_either(b, value,
                               s->kind == SHAPE_STRING      ? raw_string(x, s->lexeme, next)
                               : s->kind == SHAPE_CONSTANTS ? raw_constants(x, s, next)
                                                            : json_value(b, s, next));
    }
    if (value == NO_NODE && !b->failed)
        value =
            x->strict
                ? refuse(x, "a parameter's \"pattern\", \"enum\" or \"const\"")
                : network_lexeme(b, lexeme_create(b->c, x->raw, SPELLING_RAW, 0, UNBOUNDED), next);
    return network_literal(b, ">\n", value);
}

static int32_t xml_other_parameters(const struct xml *x, const struct shape *s, int32_t next) {
    struct builder *b = x->b;
    if (!shape_has_rest(s) || b->failed) return next;
    const struct lexeme *key = call_other_key(b, s, SPELLING_RAW, x->strict);
    if (!key) return network_fail(b);
    const int32_t loop = network_loop(b, s->min_rest, s->max_rest, next);
    const int32_t parameter = network_lexeme(b, key, xml_value(x, s->rest, loop));
    network_close_loop(b, loop, network_literal(b, TOOL_PARAMETER_OPEN, parameter));
    return loop;
}

static int32_t xml_parameters(const struct xml *x, const struct shape *s, int32_t next) {
    struct builder *b = x->b;
    next = xml_other_parameters(x, s, next);
    for (size_t i = s->n_members; i-- > 0;) {
        const struct member *m = &s->members[i];
        const int32_t key = network_literal(b, m->name, xml_value(x, m->rule, next));
        next = network_either(b, network_literal(b, TOOL_PARAMETER_OPEN, key),
                              m->is_required ? NO_NODE : next);
    }
    return next;
}

/* ---- Calls ---- */

static const struct framing {
    const char *before_name, *before_arguments, *after_arguments;
} framings[] = {
    [TOOL_FORMAT_XML] = {TOOL_CALL_OPEN "\n" TOOL_FUNCTION_OPEN, ">\n",
                         TOOL_FUNCTION_CLOSE "\n" TOOL_CALL_CLOSE},
    [TOOL_FORMAT_HERMES] = {TOOL_CALL_OPEN "\n{\"" TOOL_NAME_KEY "\": ",
                            ", \"" TOOL_HERMES_ARGUMENTS_KEY "\": ", "}\n" TOOL_CALL_CLOSE},
    [TOOL_FORMAT_LLAMA3] = {"{\"" TOOL_NAME_KEY "\": ", ", \"" TOOL_LLAMA3_ARGUMENTS_KEY "\": ",
                            "}"},
    [TOOL_FORMAT_NEMOTRON] = {"{\"" TOOL_NAME_KEY "\": ", ", \"" TOOL_HERMES_ARGUMENTS_KEY "\": ",
                              "}"},
    [TOOL_FORMAT_PYTHON] = {"", "(", ")"},
};

/* Unless strict, a schema that is beyond the limits allows any arguments. */
static struct rule *compile_arguments(struct builder *b, const json_t *function, bool strict) {
    const json_t *schema = json_object_get(function, "parameters");
    struct rule *rule =
        schema_compile_arguments(b->c, json_is_object(schema) ? schema : json_true(), strict);
    if (!rule && !strict && b->c->err->status == PAWL_BAD_INPUT)
        rule = schema_compile_arguments(b->c, NULL, false);
    if (rule) json_text_add_rules(b, rule);
    return rule;
}

/* In the two formats in which they are not one JSON object. */
static int32_t bare_arguments(const struct xml *x, enum tool_format format,
                              const struct rule *arguments, int32_t next) {
    int32_t any = NO_NODE;
    for (const struct shape *s = arguments->shapes; s; s = s->next)
        if (s->is_possible)
            any = network_either(x->b, any,
                                 format == TOOL_FORMAT_XML
                                     ? xml_parameters(x, s, next)
                                     : call_python_arguments(x->b, s, x->strict, next));
    return any;
}

/* From the name to the end of the arguments. */
static int32_t one_tool(const struct xml *x, enum tool_format format, const json_t *function,
                        const char *name, int32_t next) {
    struct builder *b = x->b;
    const struct rule *arguments = compile_arguments(b, function, x->strict);
    if (!arguments) return network_fail(b);
    const bool is_json = format != TOOL_FORMAT_XML && format != TOOL_FORMAT_PYTHON;
    next = is_json ? network_call(b, arguments, next) : bare_arguments(x, format, arguments, next);
    next = network_literal(b, framings[format].before_arguments, next);
    if (!is_json) return network_literal(b, name, next);
    return network_literal(b, "\"", network_after_quote(b, name, next));
}

/* Of two tools with one name, the first counts. */
static int32_t any_tool(struct xml *x, const struct grammar_source *source, int32_t next) {
    struct builder *b = x->b;
    struct table names = {0};
    int32_t any = NO_NODE;
    for (size_t i = 0; i < json_array_size(source->tools) && !b->failed; i++) {
        const json_t *tool = json_array_get(source->tools, i);
        const json_t *function = json_object_get(tool, "function");
        const char *name = json_string_value(json_object_get(function, "name"));
        if (!name || !*name || (source->tool_name && strcmp(name, source->tool_name) != 0))
            continue;
        const int32_t n_before = names.n_entries,
                      id = table_add(&names, name, strlen(name), b->c->err);
        if (id < 0) network_fail(b);
        if (id != n_before) continue;
        x->strict = tool_is_strict(tool);
        any = network_either(b, any, one_tool(x, source->tool_format, function, name, next));
        if (b->failed && x->strict && b->c->err->status == PAWL_BAD_INPUT)
            error_context(b->c->err, "the strict tool \"%.64s\"", name);
    }
    table_free(&names);
    return any;
}

static bool check_source(const struct grammar_source *source, struct pawl_error *err) {
    if (source->tool_format == TOOL_FORMAT_NONE)
        return error_set(err, PAWL_BAD_INPUT, "this model has no known way to write a call");
    return json_array_size(source->tools) <= MAX_TOOLS ||
           error_set(err, PAWL_BAD_INPUT, "there are more than %d tools", MAX_TOOLS);
}

int32_t call_text(struct builder *b, const struct grammar_source *source, int32_t next) {
    if (!check_source(source, b->c->err)) return network_fail(b);
    struct xml x = {b, .raw = automaton_without_line(b->c, TOOL_PARAMETER_CLOSE)};
    if (!x.raw) return network_fail(b);

    const struct framing *f = &framings[source->tool_format];
    const bool repeats = source->parallel_calls && !source->tool_name;
    const struct tool_tags *tags = tool_format_tags(source->tool_format);
    b->takes_python = source->tool_format == TOOL_FORMAT_PYTHON;
    next = network_pattern(b, BREAK_AFTER_CALLS, next);
    if (tags->hold_list) next = network_literal(b, "]", network_literal(b, tags->close, next));
    const int32_t loop = network_loop(b, 0, repeats ? UNBOUNDED : 0, next);
    const int32_t tools = any_tool(&x, source, network_literal(b, f->after_arguments, loop));
    int32_t call = network_literal(b, f->before_name, tools);
    network_close_loop(
        b, loop, tags->hold_list ? call_after_comma(b, call) : network_literal(b, "\n", call));
    if (tags->hold_list) call = network_literal(b, tags->open, network_literal(b, "[", call));
    if (b->failed || call != NO_NODE) return call;

    if (source->tool_name)
        error_field(b->c->err, "tool_name", "there is no tool named \"%s\"", source->tool_name);
    else
        error_set(b->c->err, PAWL_BAD_INPUT, "there is no tool with a name");
    return network_fail(b);
}
