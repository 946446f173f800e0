/* schema.c: from subschemas that apply together, through their references and alternatives, to the
 * shapes of one rule. Nested values get rules of their own, which wait in a list. */
#include "runtime/grammar/reading.h"

#include <string.h>

enum { MAX_COMBINATIONS = 1024, COMBINATION_STEPS = 100 };

/* ---- Rules and shapes ---- */

static struct rule *new_rule(struct reading *r) {
    struct rule *rule = compiler_array(r->c, 1, sizeof *rule);
    if (!rule) return NULL;
    rule->older = r->newest;
    if (r->newest) r->newest->newer = rule;
    return r->newest = rule;
}

struct rule *reading_rule(struct reading *r, const struct place places[], int n, unsigned types) {
    uintptr_t key[2 * (MAX_PARTS + 1) + 1] = {types};
    for (int i = 0; i < n; i++) {
        key[2 * i + 1] = (uintptr_t)places[i].schema;
        key[2 * i + 2] = places[i].keyword == KEY_CONST;
    }
    const size_t n_bytes = (2 * n + 1) * sizeof *key;
    if (!compiler_spend(r->c, n_bytes)) return NULL;
    const int32_t id = table_add(&r->known, key, n_bytes, r->c->err);
    if (id < 0) return NULL;
    if (r->known.entries[id].pointer) return (struct rule *)r->known.entries[id].pointer;

    struct place *copy = compiler_array(r->c, n, sizeof *copy);
    struct rule *rule = copy ? new_rule(r) : NULL;
    if (!rule) return NULL;
    for (int i = 0; i < n; i++) copy[i] = places[i];
    rule->places = copy;
    rule->n_places = n;
    rule->types = types;
    r->known.entries[id].pointer = rule;
    return rule;
}

struct rule *reading_rule_of_shape(struct reading *r, struct shape shape) {
    struct shape *copy = compiler_array(r->c, 1, sizeof *copy);
    struct rule *rule = copy ? new_rule(r) : NULL;
    if (rule) rule->shapes = memcpy(copy, &shape, sizeof shape);
    return rule;
}

struct shape *reading_shape(struct reading *r, struct shape shape) {
    struct shape *copy = compiler_array(r->c, 1, sizeof *copy);
    if (!copy) return NULL;
    *copy = shape;
    *r->shapes_end = copy;
    r->shapes_end = &copy->next;
    return copy;
}

bool reading_blame(struct reading *r, enum keyword k) {
    r->rule->blamed_place = parts_place(r, k);
    r->rule->blamed_keyword = keyword_name(k);
    return true;
}

/* ---- One combination ---- */

static unsigned declared_types(const struct reading *r) {
    unsigned types = r->rule->types;
    for_each_part(part, r)
        if (part->values[KEY_TYPE]) types &= types_named(part->values[KEY_TYPE]);
    return types;
}

/* A schema that has `properties` but no `type` means an object, though it allows any number. */
static unsigned hinted_types(const struct reading *r) {
    unsigned types = 0;
    for_each_part(part, r)
        for (enum keyword k = 0; k < N_KEYWORDS; k++)
            if (part->values[k] && keyword_types(k) != TYPE_ANY) types |= keyword_types(k);
    return types ? types : TYPE_ANY;
}

static bool check_enforceable(struct reading *r, unsigned types) {
    for_each_part(part, r) {
        for (enum keyword k = KEY_NOT; k < N_KEYWORDS; k++)
            if (part->values[k] && (keyword_types(k) & types) &&
                !reading_overlook(r, part->place, k, "it is not supported"))
                return false;
    }
    return true;
}

/* Whether every `const` and `enum` has the value, given that the list `source` does. */
static bool is_listed(struct reading *r, const json_t *value, const json_t *source) {
    for_each_part(part, r) {
        const json_t *only = part->values[KEY_CONST], *list = part->values[KEY_ENUM];
        if (only && only != value && !values_equal(only, value)) return false;
        if (!list || list == source) continue;
        size_t i = 0;
        while (i < json_array_size(list) && !values_equal(json_array_get(list, i), value)) i++;
        r->c->n_steps += (int64_t)(4 * i);
        if (i == json_array_size(list)) return false;
    }
    return true;
}

static bool add_constants(struct reading *r, unsigned types, enum keyword k) {
    const json_t *source = NULL;
    for_each_part(part, r)
        if (!source) source = part->values[k];
    const size_t n_values = k == KEY_ENUM ? json_array_size(source) : 1;
    const json_t **scalars = compiler_array(r->c, n_values, sizeof *scalars);
    if (!scalars) return false;

    reading_blame(r, k);
    size_t n_scalars = 0;
    unsigned found = 0;
    for (size_t i = 0; i < n_values; i++) {
        const json_t *value = k == KEY_ENUM ? json_array_get(source, i) : source;
        const unsigned type = types_of_value(value);
        if (!compiler_spend(r->c, (size_t)r->n_parts)) return false;
        if (!(type & types) || !is_listed(r, value, k == KEY_ENUM ? source : NULL)) continue;
        found |= type;
        if (type == TYPE_ARRAY && !containers_add_array(r, value)) return false;
        if (type == TYPE_OBJECT && !containers_add_object(r, value)) return false;
        if (type != TYPE_ARRAY && type != TYPE_OBJECT) scalars[n_scalars++] = value;
    }
    return check_enforceable(r, found) && scalars_add(r, found, scalars, n_scalars);
}

static bool add_combination(struct reading *r) {
    if (++r->n_combinations > MAX_COMBINATIONS)
        return error_set(r->c->err, PAWL_BAD_INPUT,
                         "\"anyOf\" and \"oneOf\" at %s give more than %d alternatives",
                         place_path(r->rule->places).text, MAX_COMBINATIONS);
    for_each_part(part, r) {
        if (!json_is_false(part->place->schema) || part->values[KEY_CONST]) continue;
        r->rule->blamed_place = part->place;
        r->rule->blamed_keyword = "false";
        return true;
    }
    unsigned types = declared_types(r);
    if (!types) return reading_blame(r, KEY_TYPE);
    if (parts_place(r, KEY_CONST)) return add_constants(r, types, KEY_CONST);
    if (parts_place(r, KEY_ENUM)) return add_constants(r, types, KEY_ENUM);

    if (types == TYPE_ANY && !parts_place(r, KEY_TYPE)) types = hinted_types(r);
    return check_enforceable(r, types) && scalars_add(r, types, NULL, 0) &&
           (!(types & TYPE_ARRAY) || containers_add_array(r, NULL)) &&
           (!(types & TYPE_OBJECT) || containers_add_object(r, NULL));
}

/* ---- All combinations ---- */

static bool applies_in_place(const struct place *p) {
    return p->parent && p->keyword <= KEY_ONE_OF;
}

static bool gather(struct reading *r, struct place place);

static bool gather_reference(struct reading *r, const struct facts *f) {
    const char *name = json_string_value(f->values[KEY_REF]);
    if (!compiler_spend(r->c, COMBINATION_STEPS + strlen(name))) return false;
    const json_t *target = json_follow(r->document, name);
    if (!target)
        return reading_overlook(r, f->place, KEY_REF, "it points to nothing within this schema");
    const struct place *p = f->place;
    while (p->schema != target && applies_in_place(p)) p = p->parent;
    if (p->schema == target)
        return reading_overlook(r, f->place, KEY_REF, "it leads back to itself");
    return gather(r, (struct place){target, f->place, KEY_REF, name, -1});
}

/* Adds a subschema to the parts, with all that it includes. */
static bool gather(struct reading *r, struct place place) {
    if (!compiler_spend(r->c, COMBINATION_STEPS)) return false;
    for_each_part(part, r)
        if (part->place->schema == place.schema &&
            (part->place->keyword == KEY_CONST) == (place.keyword == KEY_CONST))
            return true;
    if (r->n_parts == MAX_PARTS)
        return error_set(
            r->c->err, PAWL_BAD_INPUT,
            "more than %d schemas apply together at %s, by \"allOf\", \"anyOf\" or \"$ref\"",
            MAX_PARTS, place_path(&place).text);

    struct facts *f = &r->parts[r->n_parts++];
    struct place *kept = compiler_array(r->c, 1, sizeof *kept);
    if (!kept || !facts_read(r, f, memcpy(kept, &place, sizeof place))) return false;
    if (f->values[KEY_REF] && !gather_reference(r, f)) return false;
    for (size_t i = 0; i < json_array_size(f->values[KEY_ALL_OF]); i++)
        if (!gather(r, facts_child(f, KEY_ALL_OF, NULL, (int)i))) return false;
    return true;
}

/* Each part has two choices to make, for anyOf and oneOf. Tries all ways to make those from
 * `choice` on. */
static bool try_choices(struct reading *r, int choice) {
    if (choice == 2 * r->n_parts) return add_combination(r);
    const struct facts *f = &r->parts[choice / 2];
    const enum keyword k = choice % 2 ? KEY_ONE_OF : KEY_ANY_OF;
    if (!f->values[k]) return try_choices(r, choice + 1);

    if (k == KEY_ONE_OF && r->strict && !schemas_are_exclusive(r, f->values[k], declared_types(r)))
        return reading_overlook(r, f->place, k,
                                "a value might fit two of its schemas; use \"anyOf\"");
    reading_blame(r, k);
    const int n_parts = r->n_parts;
    for (size_t i = 0; i < json_array_size(f->values[k]); i++, r->n_parts = n_parts)
        if (!gather(r, facts_child(f, k, NULL, (int)i)) || !try_choices(r, choice + 1))
            return false;
    return true;
}

static bool add_shapes(struct reading *r, struct rule *rule) {
    r->rule = rule;
    r->shapes_end = &rule->shapes;
    r->n_parts = r->n_combinations = 0;
    for (int i = 0; i < rule->n_places; i++)
        if (!gather(r, rule->places[i])) return false;
    return try_choices(r, 0);
}

static struct rule *compile(struct compiler *c, const json_t *schema, bool strict, unsigned types) {
    struct facts parts[MAX_PARTS];
    struct reading r = {c, schema, strict, .root_is_closed = schema && types == TYPE_OBJECT,
                        .parts = parts};
    c->max_steps = schema ? COMPILER_SCHEMA_STEPS : COMPILER_ALL_STEPS;
    r.root =
        reading_rule(&r, &(struct place){.schema = schema, .index = -1}, schema != NULL, types);
    const struct rule *any = r.root ? reading_rule(&r, NULL, 0, TYPE_ANY) : NULL;
    const struct rule *any_root = any ? reading_rule(&r, NULL, 0, types) : NULL;

    bool ok = any_root != NULL;
    for (struct rule *rule = r.root; ok && rule; rule = rule->newer)
        ok = rule->shapes || add_shapes(&r, rule);
    ok = ok && settle_rules(&r, any, any_root);
    table_free(&r.known);
    c->max_steps = COMPILER_ALL_STEPS;
    return ok ? r.root : NULL;
}

struct rule *schema_compile(struct compiler *c, const json_t *schema, bool strict) {
    return compile(c, schema, strict, TYPE_ANY);
}

struct rule *schema_compile_arguments(struct compiler *c, const json_t *schema, bool strict) {
    return compile(c, schema, strict, TYPE_OBJECT);
}
