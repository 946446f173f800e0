/* settle.c: whether any value fits, which only the rules as a whole can tell. */
#include "runtime/grammar/reading.h"

enum { MAX_EXCUSES = 16 };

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

bool settle_rules(struct reading *r, const struct rule *any, const struct rule *any_root) {
    for (int n_excuses = 0;; n_excuses++) {
        if (!find_possible(r)) return false;
        if (r->root->is_possible) return width_check(r);
        struct rule *culprit = n_excuses < MAX_EXCUSES ? find_culprit(r) : r->root;
        if (r->strict) return refuse_impossible(r, culprit);
        culprit->shapes = culprit == r->root ? any_root->shapes : any->shapes;
    }
}
