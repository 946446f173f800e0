/* json_text.c: the nodes that spell a schema's rules as JSON, and in some calls as Python too. */
#include "runtime/grammar/network.h"

#define SPACE_AFTER_COLON "^ ?$"

/* As Python's repr would, if it always chose single quotes. */
static void write_single_quoted(struct buf *out, const char *text, size_t n_bytes) {
    buf_add_char(out, '\'');
    for (const char *c = text; c < text + n_bytes; c++) {
        if (*c == '\'') buf_add_char(out, '\\');
        if (*c == '"')
            buf_add_char(out, *c);
        else
            json_write_string_byte(out, *c);
    }
    buf_add_char(out, '\'');
}

static void write_python(struct buf *out, const json_t *value) {
    if (json_is_string(value))
        write_single_quoted(out, json_string_value(value), json_string_length(value));
    else if (json_is_number(value))
        json_write(out, value);
    else
        buf_add_string(out, json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
}

static int32_t constants(struct builder *b, const struct shape *s,
                         void write(struct buf *, const json_t *), int32_t next) {
    struct word *words = compiler_array(b->c, s->n_constants, sizeof *words);
    if (!words) return network_fail(b);
    struct buf all = {0};
    for (size_t i = 0; i < s->n_constants; i++) {
        const size_t n_before = all.n_bytes;
        write(&all, s->constants[i]);
        words[i].n_bytes = all.n_bytes - n_before;
    }
    const struct automaton *a = NULL;
    if (buf_check(&all, b->c->err)) {
        for (size_t i = 0, at = 0; i < s->n_constants; at += words[i++].n_bytes)
            words[i].text = all.data + at;
        a = automaton_of_words(b->c, words, s->n_constants, false);
    }
    buf_free(&all);
    return network_automaton(b, a, next);
}

static int32_t string(struct builder *b, const struct lexeme *l, const char *quote, int32_t next) {
    return network_literal(b, quote, network_lexeme(b, l, network_literal(b, quote, next)));
}

/* A key in single quotes, less the opening one. */
static int32_t after_single_quote(struct builder *b, const char *key, int32_t next) {
    if (b->failed || !b->takes_python) return NO_NODE;
    struct buf quoted = {0};
    write_single_quoted(&quoted, key, strlen(key));
    next =
        buf_check(&quoted, b->c->err) ? network_literal(b, quoted.data + 1, next) : network_fail(b);
    buf_free(&quoted);
    return next;
}

static int32_t gap(struct builder *b, int32_t next) {
    return network_add(b, (struct node){NODE_GAP, .next = next});
}

static int32_t after_comma(struct builder *b, int32_t next) {
    return network_literal(b, ",", gap(b, next));
}

static int32_t after_key(struct builder *b, int32_t value) {
    return network_literal(b, ":", network_pattern(b, SPACE_AFTER_COLON, value));
}

static int32_t one_of_the_rest(struct builder *b, const struct shape *s, int32_t next) {
    const int32_t value = network_call(b, s->rest, next);
    return s->rest_key ? network_call(b, s->rest_key, after_key(b, value)) : value;
}

/* At least one. */
static int32_t the_rest(struct builder *b, const struct shape *s, int32_t next) {
    if (!shape_has_rest(s)) return NO_NODE;
    const int32_t loop = network_loop(b, s->min_rest - (s->min_rest > 0),
                                      s->max_rest - (s->max_rest != UNBOUNDED), next);
    const int32_t first = one_of_the_rest(b, s, loop);
    network_close_loop(b, loop, after_comma(b, first));
    return first;
}

static int32_t container(struct builder *b, const struct shape *s, int32_t next) {
    const bool is_object = s->kind == SHAPE_OBJECT;
    const int32_t bracket = network_literal(b, is_object ? "}" : "]", next);
    const int32_t close = gap(b, bracket);

    /* From member i on: writing a listed key, after the double or the single quote that they share;
     * going straight to the rest; writing at least one more of either kind; and whether none is
     * needed. */
    int32_t listed = NO_NODE, single = NO_NODE, rest = the_rest(b, s, close), more = rest;
    bool may_close = s->min_rest == 0;
    for (size_t i = s->n_members; i-- > 0;) {
        const struct member *m = &s->members[i];
        const int32_t after = network_either(b, after_comma(b, more), may_close ? close : NO_NODE);
        more = network_call(b, m->rule, after);
        may_close &= !m->is_required;
        if (!is_object) continue;
        if (m->is_required) listed = single = rest = NO_NODE;
        const int32_t value = after_key(b, more);
        listed = network_either(b, network_after_quote(b, m->name, value), listed);
        single = network_either(b, after_single_quote(b, m->name, value), single);
        more = network_either(b, network_literal(b, "\"", listed), rest);
        more = network_either(b, network_literal(b, "'", single), more);
    }
    const int32_t inside = network_either(b, more, may_close ? bracket : NO_NODE);
    return network_literal(b, is_object ? "{" : "[", more == NO_NODE ? inside : gap(b, inside));
}

/* The spellings that Python has besides JSON's. */
static int32_t python_scalar(struct builder *b, const struct shape *s, int32_t next) {
    if (b->failed || !b->takes_python) return NO_NODE;
    if (s->kind == SHAPE_CONSTANTS) return constants(b, s, write_python, next);
    return string(b, lexeme_respelt(b->c, s->lexeme, SPELLING_PYTHON), "'", next);
}

int32_t json_text_shape(struct builder *b, const struct shape *s, int32_t next) {
    if (b->failed) return NO_NODE;
    switch (s->kind) {
    case SHAPE_NUMBER: return network_lexeme(b, s->lexeme, next);
    case SHAPE_CONSTANTS:
    case SHAPE_STRING: {
        const int32_t json = s->kind == SHAPE_STRING ? string(b, s->lexeme, "\"", next)
                                                     : constants(b, s, json_write, next);
        return network_either(b, json, python_scalar(b, s, next));
    }
    default: return container(b, s, next);
    }
}

void json_text_add_rules(struct builder *b, struct rule *root) {
    /* Rules call each other, so each has its first node before it has a body. */
    for (struct rule *rule = root; rule; rule = rule->newer)
        rule->first_node = network_add(b, (struct node){.kind = NODE_RETURN});
    for (const struct rule *rule = root; rule; rule = rule->newer) {
        int32_t body = NO_NODE;
        for (const struct shape *s = rule->shapes; s; s = s->next)
            if (s->is_possible) body = network_either(b, json_text_shape(b, s, RETURN_NODE), body);
        if (!b->failed && body != NO_NODE) b->g->nodes[rule->first_node] = b->g->nodes[body];
    }
}
