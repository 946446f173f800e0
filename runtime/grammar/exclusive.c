/* exclusive.c: showing that no value fits two schemas, so that their oneOf is an anyOf. Overlooking
 * a keyword only makes a schema wider, so that is always safe here. */
#include "runtime/grammar/reading.h"

enum { MAX_DEPTH = 4, PAIR_STEPS = 100 };

/* Goes to the schema that this one merely wraps. */
static const json_t *unwrap(const struct reading *r, const json_t *schema) {
    for (int i = 0; i < MAX_PARTS && !json_object_get(schema, "type"); i++) {
        const char *reference = json_string_value(json_object_get(schema, "$ref"));
        const json_t *inner = reference ? json_follow(r->document, reference)
                                        : json_array_get(json_object_get(schema, "allOf"), 0);
        if (!inner) break;
        schema = inner;
    }
    return schema;
}

/* The value at `index` among those that the schema lists; NULL after the last. */
static const json_t *listed(const json_t *schema, size_t index) {
    const json_t *only = json_object_get(schema, "const");
    if (only) return index == 0 ? only : NULL;
    return json_array_get(json_object_get(schema, "enum"), index);
}

static unsigned types_allowed(struct reading *r, const json_t *schema) {
    const unsigned named = types_named(json_object_get(schema, "type"));
    unsigned found = 0;
    for (size_t i = 0; listed(schema, i) && compiler_spend(r->c, 8); i++)
        found |= types_of_value(listed(schema, i));
    return json_is_false(schema) ? 0 : (named ? named : TYPE_ANY) & (found ? found : TYPE_ANY);
}

static bool lists_differ(struct reading *r, const json_t *a, const json_t *b) {
    for (size_t i = 0; listed(a, i); i++) {
        if (types_of_value(listed(a, i)) & (TYPE_ARRAY | TYPE_OBJECT)) return false;
        for (size_t j = 0; listed(b, j); j++)
            if (!compiler_spend(r->c, 32) || values_equal(listed(a, i), listed(b, j))) return false;
    }
    return listed(a, 0) && listed(b, 0);
}

static bool are_disjoint(struct reading *r, const json_t *a, const json_t *b, unsigned types,
                         int depth);

/* Whether `a` requires a property that tells the two apart. */
static bool has_telling_key(struct reading *r, const json_t *a, const json_t *b, int depth) {
    const json_t *required = json_object_get(a, "required");
    const bool is_closed = json_is_false(json_object_get(b, "additionalProperties")) &&
                           !json_object_get(b, "patternProperties");
    for (size_t i = 0; i < json_array_size(required) && compiler_spend(r->c, 32); i++) {
        const char *name = json_string_value(json_array_get(required, i));
        if (!name) continue;
        const json_t *in_a = json_object_get(json_object_get(a, "properties"), name);
        const json_t *in_b = json_object_get(json_object_get(b, "properties"), name);
        if (in_b ? are_disjoint(r, in_a, in_b, TYPE_ANY, depth + 1) : is_closed) return true;
    }
    return false;
}

static bool are_disjoint(struct reading *r, const json_t *a, const json_t *b, unsigned types,
                         int depth) {
    if (depth == MAX_DEPTH || !compiler_spend(r->c, PAIR_STEPS)) return false;
    a = unwrap(r, a);
    b = unwrap(r, b);
    types &= types_allowed(r, a) & types_allowed(r, b);
    return types == 0 || lists_differ(r, a, b) ||
           (types == TYPE_OBJECT &&
            (has_telling_key(r, a, b, depth) || has_telling_key(r, b, a, depth)));
}

bool schemas_are_exclusive(struct reading *r, const json_t *schemas, unsigned types) {
    for (size_t i = 0; i < json_array_size(schemas); i++)
        for (size_t j = 0; j < i; j++)
            if (!are_disjoint(r, json_array_get(schemas, i), json_array_get(schemas, j), types, 0))
                return false;
    return true;
}
