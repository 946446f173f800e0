/* containers.c: the shapes of arrays and objects. */
#include "runtime/grammar/reading.h"

#include "base/util.h"

#include <string.h>

/* The subschemas that apply to one member. */
struct places {
    struct place all[MAX_PARTS + 1];
    int n;
};

static void add_place(struct places *p, struct place place) {
    if (place.schema) p->all[p->n++] = place;
}

static void add_constant(struct places *p, const struct reading *r, const json_t *value) {
    add_place(p, (struct place){value, r->parts[0].place, KEY_CONST, NULL, -1});
}

static uint32_t less_by(uint32_t count, size_t n) {
    return count == UNBOUNDED ? count : count - (uint32_t)min_size(count, n);
}

static bool make_members(struct reading *r, struct shape *s, size_t n_members, enum keyword k) {
    if (n_members > MAX_MEMBERS)
        return error_set(r->c->err, PAWL_BAD_INPUT, "\"%s\" at %s lists more than %d members",
                         keyword_name(k), place_path(r->parts[0].place).text, MAX_MEMBERS);
    s->n_members = n_members;
    s->members = compiler_array(r->c, n_members, sizeof *s->members);
    return s->members != NULL;
}

/* ---- Arrays ---- */

/* Older drafts give the first items under `items`, and the rest under `additionalItems`. */
static enum keyword prefix_keyword(const struct facts *f) {
    return json_is_array(f->values[KEY_ITEMS]) ? KEY_ITEMS : KEY_PREFIX_ITEMS;
}

static struct rule *item_rule(struct reading *r, size_t index, const json_t *constant) {
    struct places p;
    p.n = 0;
    for_each_part(part, r) {
        const enum keyword k = prefix_keyword(part);
        if (index < json_array_size(part->values[k]))
            add_place(&p, facts_child(part, k, NULL, (int)index));
        else
            add_place(
                &p, facts_child(part, k == KEY_ITEMS ? KEY_ADDITIONAL_ITEMS : KEY_ITEMS, NULL, -1));
    }
    if (constant) add_constant(&p, r, json_array_get(constant, index));
    return reading_rule(r, p.all, p.n, TYPE_ANY);
}

bool containers_add_array(struct reading *r, const json_t *constant) {
    uint32_t min = parts_count(r, KEY_MIN_ITEMS, false), max = parts_count(r, KEY_MAX_ITEMS, true);
    size_t n_members = json_array_size(constant);
    if (min > max) return reading_blame(r, KEY_MIN_ITEMS);
    if (constant && (n_members < min || n_members > max)) return true;
    if (constant) min = max = (uint32_t)n_members;

    for_each_part(part, r) {
        n_members = max_size(n_members, json_array_size(part->values[prefix_keyword(part)]));
        if (json_is_true(part->values[KEY_UNIQUE_ITEMS]) && max > 1 &&
            !reading_overlook(r, part->place, KEY_UNIQUE_ITEMS, "it is not supported"))
            return false;
    }
    n_members = min_size(n_members, max);

    struct shape s = {SHAPE_ARRAY, .min_rest = less_by(min, n_members),
                      .max_rest = less_by(max, n_members)};
    if (!make_members(r, &s, n_members, constant ? KEY_CONST : KEY_PREFIX_ITEMS)) return false;
    for (size_t i = 0; i < n_members; i++) {
        s.members[i] = (struct member){.is_required = i < min, .rule = item_rule(r, i, constant)};
        if (!s.members[i].rule) return false;
    }
    if (s.max_rest > 0) s.rest = item_rule(r, SIZE_MAX, NULL);
    return (s.rest || s.max_rest == 0) && reading_shape(r, s);
}

/* ---- Objects ---- */

/* For the key `name`, or with NULL for the keys that no part lists. */
static struct rule *property_rule(struct reading *r, const char *name, const json_t *constant) {
    struct places p;
    p.n = 0;
    for_each_part(part, r) {
        if (name && json_object_get(part->values[KEY_PROPERTIES], name))
            add_place(&p, facts_child(part, KEY_PROPERTIES, name, -1));
        else
            add_place(&p, facts_child(part, KEY_ADDITIONAL_PROPERTIES, NULL, -1));
    }
    if (constant) add_constant(&p, r, json_object_get(constant, name));
    return reading_rule(r, p.all, p.n, TYPE_ANY);
}

/* An entry's pointer is the name, and its number says whether it is required. */
static bool add_name(struct reading *r, struct table *names, const char *name, bool is_required) {
    const size_t n_bytes = strlen(name);
    if (!compiler_spend(r->c, 16 + n_bytes * (size_t)r->n_parts)) return false;
    const int32_t id = table_add(names, name, n_bytes, r->c->err);
    if (id < 0) return false;
    names->entries[id].pointer = name;
    names->entries[id].number |= is_required;
    return true;
}

static bool add_keys(struct reading *r, struct table *names, const json_t *object, bool required) {
    for (void *at = json_object_iter((json_t *)object); at;
         at = json_object_iter_next((json_t *)object, at))
        if (!add_name(r, names, json_object_iter_key(at), required)) return false;
    return true;
}

static bool find_names(struct reading *r, struct table *names, const json_t *constant) {
    if (!add_keys(r, names, constant, true)) return false;
    for_each_part(part, r)
        if (!constant && !add_keys(r, names, part->values[KEY_PROPERTIES], false)) return false;
    for_each_part(part, r) {
        const json_t *required = part->values[KEY_REQUIRED];
        for (size_t i = 0; i < json_array_size(required); i++)
            if (!add_name(r, names, json_string_value(json_array_get(required, i)), true))
                return false;
    }
    return true;
}

/* A model that is given a list of properties gets no others, unless the schema asks for them. */
static bool wants_other_keys(const struct reading *r) {
    bool is_open = !(r->root_is_closed && r->rule == r->root), is_asked = false;
    for_each_part(part, r) {
        if (json_is_false(part->values[KEY_ADDITIONAL_PROPERTIES])) return false;
        is_asked |= part->values[KEY_ADDITIONAL_PROPERTIES] != NULL;
        is_open &= json_object_size(part->values[KEY_PROPERTIES]) == 0;
    }
    return is_open || is_asked;
}

static struct rule *other_key_rule(struct reading *r, const struct shape *s) {
    if (s->n_members == 0) {
        struct places p;
        p.n = 0;
        for_each_part(part, r) add_place(&p, facts_child(part, KEY_PROPERTY_NAMES, NULL, -1));
        return reading_rule(r, p.all, p.n, TYPE_STRING);
    }
    const struct automaton *a = shape_other_names(r->c, s);
    const struct lexeme *l = a ? lexeme_create(r->c, a, SPELLING_ESCAPED, 0, UNBOUNDED) : NULL;
    return l ? reading_rule_of_shape(r, (struct shape){SHAPE_STRING, .lexeme = l}) : NULL;
}

const struct automaton *shape_other_names(struct compiler *c, const struct shape *s) {
    struct word *words = compiler_array(c, s->n_members, sizeof *words);
    for (size_t i = 0; words && i < s->n_members; i++)
        words[i] = (struct word){s->members[i].name, strlen(s->members[i].name)};
    return words ? automaton_of_words(c, words, s->n_members, true) : NULL;
}

/* Other keys may repeat, so only the first of them is sure to count. */
static bool count_other_keys(struct reading *r, struct shape *s, bool is_open) {
    const uint32_t min = parts_count(r, KEY_MIN_PROPERTIES, false);
    const uint32_t max = parts_count(r, KEY_MAX_PROPERTIES, true);
    size_t n_required = 0;
    for (size_t i = 0; i < s->n_members; i++) n_required += s->members[i].is_required;
    s->max_rest = is_open ? less_by(max, s->n_members) : 0;
    s->min_rest = min == 1 && s->n_members == 0 && s->max_rest > 0;

    if (min > n_required + s->min_rest &&
        !reading_overlook(r, parts_place(r, KEY_MIN_PROPERTIES), KEY_MIN_PROPERTIES,
                          "it is more than the number of required properties"))
        return false;
    return max >= s->n_members ||
           reading_overlook(r, parts_place(r, KEY_MAX_PROPERTIES), KEY_MAX_PROPERTIES,
                            "it is less than the number of listed properties");
}

static bool add_object(struct reading *r, const struct table *names, const json_t *constant) {
    struct shape s = {.kind = SHAPE_OBJECT};
    if (constant && (size_t)names->n_entries > json_object_size(constant)) return true;
    if (!make_members(r, &s, (size_t)names->n_entries, KEY_PROPERTIES)) return false;
    for (size_t i = 0; i < s.n_members; i++) {
        const struct table_entry *name = &names->entries[i];
        s.members[i] =
            (struct member){name->pointer, name->number, property_rule(r, name->pointer, constant)};
        if (!s.members[i].rule) return false;
    }

    const struct place *naming = parts_place(r, KEY_PROPERTY_NAMES);
    if (naming && s.n_members > 0 &&
        !reading_overlook(r, naming, KEY_PROPERTY_NAMES, "the object also lists properties"))
        return false;
    if (!count_other_keys(r, &s, !constant && wants_other_keys(r))) return false;
    if (s.max_rest == 0) return reading_shape(r, s);
    s.rest = property_rule(r, NULL, NULL);
    s.rest_key = s.rest ? other_key_rule(r, &s) : NULL;
    return s.rest_key && reading_shape(r, s);
}

bool containers_add_object(struct reading *r, const json_t *constant) {
    struct table names = {0};
    const bool ok = find_names(r, &names, constant) && add_object(r, &names, constant);
    table_free(&names);
    return ok;
}
