/* width.c: a bound on what one mask can cost, which grows with the ways to read a text that may
 * have to be followed at once. Masks are made on the engine's thread, so every reply waits for
 * them. Each width is roughly the time that such a way can add, in that of a listed key. */
#include "runtime/grammar/reading.h"

#include "base/util.h"

#include <string.h>

enum { SCALAR_WIDTH = 16, PLAIN_WIDTH = 32, COUNTED_WIDTH = 128, MAX_WIDTH = 16384 };
enum { MAX_PATTERNS = 6, MAX_SWEEPS = 64 };

/* Whether its masks take a walk of the whole vocabulary. */
static bool is_pattern(const struct lexeme *l) {
    return l->automaton != &automaton_any &&
           (l->max_length != UNBOUNDED || memchr(l->openness, OPEN_NOT, l->automaton->n_states));
}

static uint32_t own_width(const struct shape *s, uint32_t pattern_width) {
    if (s->kind == SHAPE_STRING) {
        const struct lexeme *l = s->lexeme;
        if (is_pattern(l)) return pattern_width;
        const bool is_free =
            l->automaton == &automaton_any && l->min_length <= 1 && l->max_length == UNBOUNDED;
        return is_free ? PLAIN_WIDTH : COUNTED_WIDTH;
    }
    uint32_t width = s->kind < SHAPE_STRING ? SCALAR_WIDTH : PLAIN_WIDTH;
    for (size_t i = 0; s->kind == SHAPE_OBJECT && i < s->n_members; i++)
        width += !s->members[i].is_required;
    return width;
}

/* The one string that an object's first property must be, or NULL. */
static const json_t *tag_of(const struct shape *s) {
    if (s->kind != SHAPE_OBJECT || !s->n_members || !s->members[0].is_required) return NULL;
    const struct shape *value = s->members[0].rule->shapes;
    const bool is_one = value && !value->next && value->n_constants == 1;
    return is_one && json_is_string(value->constants[0]) ? value->constants[0] : NULL;
}

static bool find_tagged(struct reading *r, const struct rule *rule) {
    struct table tags = {0};
    bool ok = true;
    for (struct shape *s = rule->shapes; s && ok; s = s->next) {
        const json_t *tag = tag_of(s);
        if (!tag) continue;
        const int32_t n_before = tags.n_entries;
        ok = compiler_spend(r->c, json_string_length(tag)) &&
             table_add(&tags, json_string_value(tag), json_string_length(tag), r->c->err) >= 0;
        s->is_tagged = tags.n_entries > n_before;
    }
    table_free(&tags);
    return ok;
}

/* Ways that are in the same pattern share its walk, so a few patterns may be used any number of
 * times. */
static uint32_t find_pattern_width(struct reading *r) {
    const struct lexeme *patterns[MAX_PATTERNS];
    int n_patterns = 0;
    for (const struct rule *rule = r->root; rule; rule = rule->newer) {
        for (const struct shape *s = rule->shapes; s; s = s->next) {
            if (s->kind != SHAPE_STRING || !is_pattern(s->lexeme)) continue;
            int i = 0;
            while (i < n_patterns && patterns[i] != s->lexeme) i++;
            if (i == MAX_PATTERNS) return MAX_WIDTH / MAX_PATTERNS;
            if (i == n_patterns) patterns[n_patterns++] = s->lexeme;
        }
    }
    return COUNTED_WIDTH;
}

/* The first byte of a value tells its kind, a shape is in only one of its members at a time, and
 * just one of the tagged shapes gets past its tag. */
static uint32_t rule_width(struct reading *r, const struct rule *rule) {
    size_t by_kind[SHAPE_OBJECT + 1] = {0}, at_tags = 0, past_tags = 0, widest = 0;
    for (const struct shape *s = rule->shapes; s; s = s->next) {
        size_t width = s->width + (s->rest_key ? s->rest_key->width : 0);
        for (size_t i = 0; i < s->n_members; i++)
            width = max_size(width, s->members[i].rule->width);
        if (s->rest) width = max_size(width, s->rest->width);
        if (s->is_tagged) {
            at_tags += SCALAR_WIDTH;
            past_tags = max_size(past_tags, width);
        } else {
            by_kind[s->kind] += width;
        }
        r->c->n_steps += (int64_t)(2 + 2 * s->n_members);
    }
    by_kind[SHAPE_OBJECT] += max_size(at_tags, past_tags);
    for (size_t i = 0; i < COUNT_OF(by_kind); i++) widest = max_size(widest, by_kind[i]);
    return (uint32_t)min_size(widest, MAX_WIDTH + 1);
}

/* Ways that reach the same rule merge, so the sum over all shapes is a bound too. It is the only
 * one where alternatives recur without tags. */
bool width_check(struct reading *r) {
    const uint32_t pattern_width = find_pattern_width(r);
    size_t sum = 0;
    for (const struct rule *rule = r->root; rule; rule = rule->newer) {
        if (!find_tagged(r, rule)) return false;
        for (struct shape *s = rule->shapes; s; s = s->next)
            sum += s->width = own_width(s, pattern_width);
    }
    if (sum <= MAX_WIDTH) return true;

    bool is_settled = false;
    for (int sweep = 0; !is_settled && sweep < MAX_SWEEPS; sweep++) {
        is_settled = true;
        for (struct rule *rule = r->newest; rule; rule = rule->older) {
            const uint32_t width = rule_width(r, rule);
            is_settled &= width == rule->width;
            rule->width = width;
        }
        if (!compiler_spend(r->c, 0)) return false;
    }
    return (is_settled && r->root->width <= MAX_WIDTH) ||
           error_set(r->c->err, PAWL_BAD_INPUT,
                     "it is too ambiguous: \"anyOf\" and \"oneOf\" leave too many alternatives "
                     "open at once; begin each with a required \"const\" property");
}
