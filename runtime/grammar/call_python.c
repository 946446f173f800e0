/* call_python.c: the nodes that spell a call's arguments as Python's keywords and literals. */
#include "runtime/grammar/network.h"

#include "runtime/chat/tool_call.h"

static bool is_readable(const char *key) {
    const size_t n_bytes = strlen(key);
    bool fits = n_bytes && n_bytes <= CALL_MAX_NAME_BYTES && key[0] != ' ' &&
                key[n_bytes - 1] != ' ' && !strpbrk(key, TOOL_PYTHON_NOT_IN_KEY);
    for (size_t i = 0; fits && i < n_bytes; i++) fits = (unsigned char)key[i] >= ' ';
    return fits;
}

static int32_t value(struct builder *b, const struct rule *rule, int32_t next) {
    return network_literal(b, "=", network_call(b, rule, next));
}

/* At least one. */
static int32_t other_arguments(struct builder *b, const struct shape *s, bool strict,
                               int32_t next) {
    if (!shape_has_rest(s) || b->failed) return NO_NODE;
    const struct lexeme *key = call_other_key(b, s, SPELLING_BARE, strict);
    const int32_t loop = network_loop(b, s->min_rest - (s->min_rest > 0),
                                      s->max_rest - (s->max_rest != UNBOUNDED), next);
    const int32_t first = network_lexeme(b, key, value(b, s->rest, loop));
    network_close_loop(b, loop, call_after_comma(b, first));
    return first;
}

int32_t call_python_arguments(struct builder *b, const struct shape *s, bool strict, int32_t next) {
    /* From member i on: writing at least one more, and whether none is needed. */
    int32_t more = other_arguments(b, s, strict, next);
    bool may_close = s->min_rest == 0;
    for (size_t i = s->n_members; i-- > 0 && !b->failed;) {
        const struct member *m = &s->members[i];
        if (!is_readable(m->name)) {
            if (!strict) continue;
            error_set(b->c->err, PAWL_BAD_INPUT,
                      "the parameter \"%.64s\" cannot be a keyword in this model's calls", m->name);
            return network_fail(b);
        }
        const int32_t after =
            network_either(b, call_after_comma(b, more), may_close ? next : NO_NODE);
        more = network_either(b, network_literal(b, m->name, value(b, m->rule, after)),
                              m->is_required ? NO_NODE : more);
        may_close &= !m->is_required;
    }
    return network_either(b, more, may_close ? next : NO_NODE);
}
