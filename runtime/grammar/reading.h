/* reading.h: what the files that turn a schema into rules share.
 *
 * A rule stands for the subschemas that all apply to one value. schema.c follows their references
 * and tries each combination of their alternatives; scalars.c and containers.c turn the keywords of
 * one combination into shapes; settle.c and width.c then judge the rules as a whole. */
#ifndef RUNTIME_GRAMMAR_READING_H
#define RUNTIME_GRAMMAR_READING_H

#include "base/json_types.h"
#include "runtime/grammar/schema.h"

enum keyword {
    KEY_REF,
    KEY_ALL_OF,
    KEY_ANY_OF,
    KEY_ONE_OF,
    KEY_TYPE,
    KEY_ENUM,
    KEY_CONST,
    KEY_MINIMUM,
    KEY_MAXIMUM,
    KEY_EXCLUSIVE_MINIMUM,
    KEY_EXCLUSIVE_MAXIMUM,
    KEY_MULTIPLE_OF,
    KEY_MIN_LENGTH,
    KEY_MAX_LENGTH,
    KEY_PATTERN,
    KEY_FORMAT,
    KEY_ITEMS,
    KEY_PREFIX_ITEMS,
    KEY_ADDITIONAL_ITEMS,
    KEY_MIN_ITEMS,
    KEY_MAX_ITEMS,
    KEY_UNIQUE_ITEMS,
    KEY_PROPERTIES,
    KEY_REQUIRED,
    KEY_ADDITIONAL_PROPERTIES,
    KEY_PROPERTY_NAMES,
    KEY_MIN_PROPERTIES,
    KEY_MAX_PROPERTIES,

    /* These are never enforced. */
    KEY_NOT,
    KEY_IF,
    KEY_DYNAMIC_REF,
    KEY_RECURSIVE_REF,
    KEY_CONTAINS,
    KEY_UNEVALUATED_ITEMS,
    KEY_PATTERN_PROPERTIES,
    KEY_UNEVALUATED_PROPERTIES,
    KEY_DEPENDENCIES,
    KEY_DEPENDENT_REQUIRED,
    KEY_DEPENDENT_SCHEMAS,
    N_KEYWORDS
};

/* A subschema, and the way to it. */
struct place {
    const json_t *schema;
    const struct place *parent;
    enum keyword keyword; /* in the parent; under KEY_CONST, `schema` is the value itself */
    const char *name;     /* under that keyword, or the target of a reference; or NULL */
    int index;            /* under that keyword, or -1 */
};

/* The well-formed keywords of a subschema. */
struct facts {
    const struct place *place;
    const json_t *values[N_KEYWORDS];
};

enum { MAX_PARTS = 64, MAX_MEMBERS = 4096 };

struct reading {
    struct compiler *c;
    const json_t *document;
    bool strict;
    struct table known; /* rules, by their types and subschemas */
    struct rule *root, *newest;
    bool root_is_closed;

    /* The rule that is being made, and the combination that is being tried. */
    struct rule *rule;
    struct shape **shapes_end;
    struct facts *parts;
    int n_parts, n_combinations;
};

#define for_each_part(part, r)                                                                     \
    for (const struct facts *(part) = (r)->parts; (part) < (r)->parts + (r)->n_parts; (part)++)

/* ---- keywords.c ---- */

const char *keyword_name(enum keyword k);
unsigned keyword_types(enum keyword k); /* of the values that it constrains */

bool facts_read(struct reading *r, struct facts *f, const struct place *place);

/* The subschema under a keyword, and within it under a name (or NULL) or an index (or -1). */
struct place facts_child(const struct facts *f, enum keyword k, const char *name, int index);

/* The tightest of the parts' counts, such as minItems. 0 or UNBOUNDED if none gives one. */
uint32_t parts_count(const struct reading *r, enum keyword k, bool is_max);
const struct place *parts_place(const struct reading *r, enum keyword k); /* the last with it */

unsigned types_named(const json_t *type); /* 0 if it is malformed */
unsigned types_of_value(const json_t *value);
bool values_equal(const json_t *a, const json_t *b);

struct path {
    char text[256];
};
struct path place_path(const struct place *place);

/* For a keyword that cannot be enforced: fails under `strict`, and is otherwise true. A reason of
 * NULL is the compiler's last error, which fails in any case if it is no fault of the schema. */
bool reading_overlook(struct reading *r, const struct place *place, enum keyword k,
                      const char *reason);

/* ---- schema.c ---- */

/* These return NULL on failure. A rule gets its shapes later; a shape joins the current rule. */
struct rule *reading_rule(struct reading *r, const struct place places[], int n, unsigned types);
struct rule *reading_rule_of_shape(struct reading *r, struct shape shape);
struct shape *reading_shape(struct reading *r, struct shape shape);

/* Notes that a keyword leaves no value of some shape. Returns true. */
bool reading_blame(struct reading *r, enum keyword k);

/* ---- scalars.c and containers.c ---- */

/* With `constants`, only those that fit; it is an array that they may change and keep. */
bool scalars_add(struct reading *r, unsigned types, const json_t **constants, size_t n_constants);

/* With a `constant`, only that value, if it fits. */
bool containers_add_array(struct reading *r, const json_t *constant);
bool containers_add_object(struct reading *r, const json_t *constant);

/* ---- exclusive.c, settle.c and width.c ---- */

/* Whether it can be shown that no value of these types fits two of the schemas. */
bool schemas_are_exclusive(struct reading *r, const json_t *schemas, unsigned types);

/* Finds which rules are possible, and checks the root and the width. Unless strict, a rule that
 * makes the root impossible takes the shapes of `any`, or of `any_root` if it is the root. */
bool settle_rules(struct reading *r, const struct rule *any, const struct rule *any_root);

/* Fails if a mask could cost too much. */
bool width_check(struct reading *r);

#endif
