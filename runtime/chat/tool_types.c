#include "runtime/chat/tool_types.h"

#include "base/json.h"
#include "base/util.h"
#include "runtime/pawl.h"

enum { MAX_DEPTH = 32, MAX_STEPS = 4096, ITEMS_PER_STEP = 64 };

struct walk {
    const json_t *root;
    int depth, n_steps;
    struct pawl_text sought; /* among the strings of "enum" and "const", unless its data is NULL */
    bool has_found;
};

const json_t *tool_find(const json_t *tools, const char *name, size_t n_bytes) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (json_is_text(json_object_get(json_object_get(tool, "function"), "name"), name, n_bytes))
            return tool;
    }
    return NULL;
}

bool tool_is_strict(const json_t *tool) {
    return json_is_true(json_object_get(json_object_get(tool, "function"), "strict"));
}

static unsigned types_named(const json_t *name) {
    const unsigned types = json_type_named(name);
    return types ? types : TYPE_ANY;
}

static unsigned type_of(const json_t *value) {
    if (!value) return TYPE_ANY;
    switch (json_typeof(value)) {
    case JSON_STRING: return TYPE_STRING;
    case JSON_INTEGER: return TYPE_INTEGER;
    case JSON_REAL: return TYPE_INTEGER | TYPE_FRACTION;
    case JSON_NULL: return TYPE_NULL;
    case JSON_ARRAY: return TYPE_ARRAY;
    case JSON_OBJECT: return TYPE_OBJECT;
    default: return TYPE_BOOLEAN;
    }
}

static unsigned any_item(const json_t *list, unsigned types_of_item(const json_t *)) {
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        types |= types_of_item(json_array_get(list, i));
    return types ? types : TYPE_ANY;
}

static unsigned own_types(const json_t *schema) {
    const json_t *type = json_object_get(schema, "type");
    return (json_is_array(type) ? any_item(type, types_named) : types_named(type)) &
           any_item(json_object_get(schema, "enum"), type_of) &
           type_of(json_object_get(schema, "const"));
}

static bool lists(const json_t *schema, struct pawl_text text) {
    const json_t *items = json_object_get(schema, "enum");
    for (size_t i = 0; i < json_array_size(items); i++)
        if (json_is_text(json_array_get(items, i), text.data, text.n_bytes)) return true;
    return json_is_text(json_object_get(schema, "const"), text.data, text.n_bytes);
}

static unsigned types_of(struct walk *w, const json_t *schema, const char *key);

/* A branch that does not know the key is taken to be about other arguments. */
static unsigned any_branch(struct walk *w, const json_t *branches, const char *key) {
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(branches) && w->n_steps < MAX_STEPS; i++) {
        const unsigned branch = types_of(w, json_array_get(branches, i), key);
        if (!key || branch != TYPE_ANY) types |= branch;
    }
    return types ? types : TYPE_ANY;
}

/* References can lead to one schema again and again, so its long lists and texts count too. */
static int further_steps(const json_t *schema) {
    const size_t n_items = json_array_size(json_object_get(schema, "enum")) +
                           json_array_size(json_object_get(schema, "type")) +
                           json_string_length(json_object_get(schema, "$ref"));
    return (int)min_size(n_items / ITEMS_PER_STEP, MAX_STEPS);
}

/* Of the schema's values; or with a key, of that member of them. */
static unsigned types_of(struct walk *w, const json_t *schema, const char *key) {
    w->n_steps++;
    if (!json_is_object(schema) || w->depth == MAX_DEPTH || w->n_steps > MAX_STEPS) return TYPE_ANY;
    w->n_steps += further_steps(schema);
    w->depth++;
    unsigned types;
    if (key) {
        const json_t *member = json_object_get(json_object_get(schema, "properties"), key);
        types =
            types_of(w, member ? member : json_object_get(schema, "additionalProperties"), NULL);
    } else {
        types = own_types(schema);
        w->has_found |= w->sought.data && lists(schema, w->sought);
    }
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    if (reference) types &= types_of(w, json_follow(w->root, reference), key);
    types &= any_branch(w, json_object_get(schema, "anyOf"), key);
    types &= any_branch(w, json_object_get(schema, "oneOf"), key);
    const json_t *all = json_object_get(schema, "allOf");
    for (size_t i = 0; i < json_array_size(all) && w->n_steps < MAX_STEPS; i++)
        types &= types_of(w, json_array_get(all, i), key);
    w->depth--;
    return !key && json_is_true(json_object_get(schema, "nullable")) ? types | TYPE_NULL : types;
}

static const json_t *schema_of(const json_t *tool) {
    return json_object_get(json_object_get(tool, "function"), "parameters");
}

bool tool_expects(const json_t *tool, const char *key) {
    const json_t *properties = json_object_get(schema_of(tool), "properties");
    return !json_object_size(properties) || json_object_get(properties, key);
}

unsigned tool_argument_types(const json_t *tool, const char *key) {
    struct walk w = {.root = schema_of(tool)};
    const unsigned types = types_of(&w, w.root, key);
    return types ? types : TYPE_ANY;
}

bool tool_argument_lists(const json_t *tool, const char *key, const char *text, size_t n_bytes) {
    struct walk w = {.root = schema_of(tool), .sought = {text, n_bytes}};
    types_of(&w, w.root, key);
    return w.has_found;
}
