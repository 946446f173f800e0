/* settle.c: what only the rules as a whole can tell: whether any value fits, and how many ways to
 * read a text may have to be followed at once. */
#include "runtime/grammar/reading.h"

#include "base/util.h"

/* A width counts keys and the like as 1, and strings by what they add to the cost of a mask. */
enum { MAX_WIDTH = 16384, STRING_WIDTH = 4, COUNTED_WIDTH = 64, PATTERN_WIDTH = 128 };

enum { MAX_SWEEPS = 64, MAX_EXCUSES = 16 };

/* The rule that keeps a value of this shape from existing, as far as is known; or NULL. */
static struct rule *obstacle(const struct shape *s) {
    for (size_t i = 0; i < s->n_members; i++)
        if (s->members[i].is_required && !s->members[i].rule->is_possible)
            return s->members[i].rule;
    if (s->min_rest == 0 || shape_has_rest(s)) return NULL;
    return s->rest->is_possible ? s->rest_key : s->rest;
}

static bool find_possible(struct reading *r) {
    for (bool changed = true; changed;) {
        changed = false;
        for (struct rule *rule = r->newest; rule; rule = rule->older) {
            for (struct shape *s = rule->shapes; s; s = s->next) {
                if (!compiler_spend(r->c, s->is_possible ? 2 : 2 + s->n_members)) return false;
                s->is_possible = s->is_possible || !obstacle(s);
                changed |= s->is_possible && !rule->is_possible;
                rule->is_possible |= s->is_possible;
            }
        }
    }
    return true;
}

/* Follows the obstacles to a rule with no shape, or to one that must hold itself. */
static struct rule *find_culprit(const struct reading *r) {
    struct rule *rule = r->root;
    for (const struct rule *bound = r->root; bound && rule->shapes; bound = bound->newer) {
        struct rule *next = obstacle(rule->shapes);
        if (!r->strict && next == rule->shapes->rest_key) break; /* a key must stay a string */
        rule = next;
    }
    return rule;
}

static bool refuse_impossible(const struct reading *r, const struct rule *culprit) {
    if (!culprit->shapes)
        return error_set(
            r->c->err, PAWL_BAD_INPUT, "no value fits the schema, because of \"%s\" at %s",
            culprit->blamed_keyword ? culprit->blamed_keyword : "const",
            place_path(culprit->blamed_place ? culprit->blamed_place : culprit->places).text);
    return error_set(r->c->err, PAWL_BAD_INPUT,
                     "no finite value fits the schema, because \"%s\" at %s recurs without end",
                     culprit->shapes->kind == SHAPE_ARRAY ? "minItems" : "required",
                     place_path(culprit->places).text);
}

static uint32_t string_width(const struct lexeme *l) {
    if (l->automaton != &automaton_any)
        return min_size(PATTERN_WIDTH + l->automaton->n_states / 2, MAX_WIDTH / 4);
    return l->min_length > 1 || l->max_length != UNBOUNDED ? COUNTED_WIDTH : STRING_WIDTH;
}

static uint32_t own_width(const struct shape *s) {
    if (s->kind == SHAPE_STRING) return string_width(s->lexeme);
    uint32_t width = 1;
    for (size_t i = 0; s->kind == SHAPE_OBJECT && i < s->n_members; i++)
        width += !s->members[i].is_required;
    return width;
}

/* The first byte of a value tells its kind, and a shape is in only one of its members at a time. */
static uint32_t rule_width(struct reading *r, const struct rule *rule) {
    uint32_t by_kind[SHAPE_OBJECT + 1] = {0};
    size_t widest = 0;
    for (const struct shape *s = rule->shapes; s; s = s->next) {
        size_t width = own_width(s) + (s->rest_key ? s->rest_key->width : 0);
        for (size_t i = 0; i < s->n_members; i++)
            width = max_size(width, s->members[i].rule->width);
        if (s->rest) width = max_size(width, s->rest->width);
        by_kind[s->kind] = min_size(by_kind[s->kind] + width, MAX_WIDTH + 1);
        widest = max_size(widest, by_kind[s->kind]);
        r->c->n_steps += (int64_t)(2 + 2 * s->n_members);
    }
    return (uint32_t)widest;
}

/* Ways that reach the same rule merge, so the sum over all shapes is a bound too. It is the only
 * one where alternatives recur. */
static bool check_width(struct reading *r) {
    size_t sum = 0;
    for (const struct rule *rule = r->root; rule; rule = rule->newer)
        for (const struct shape *s = rule->shapes; s; s = s->next) sum += own_width(s);

    bool is_settled = sum <= MAX_WIDTH;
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
                     "open at once");
}

bool settle_rules(struct reading *r, const struct rule *any, const struct rule *any_root) {
    for (int n_excuses = 0;; n_excuses++) {
        if (!find_possible(r)) return false;
        if (r->root->is_possible) return check_width(r);
        struct rule *culprit = n_excuses < MAX_EXCUSES ? find_culprit(r) : r->root;
        if (r->strict) return refuse_impossible(r, culprit);
        culprit->shapes = culprit == r->root ? any_root->shapes : any->shapes;
    }
}
