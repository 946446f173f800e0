/* schema.h: a JSON schema, reduced to rules. A rule lists the shapes that one value may have, and
 * has no references, conjunctions or nested alternatives left. Rules may form cycles.
 *
 * Every value that the rules allow fits the schema, but not the reverse: docs/structured-output.md
 * lists what is left out. Rules live in the compiler's scratch, and borrow from the schema. */
#ifndef RUNTIME_GRAMMAR_SCHEMA_H
#define RUNTIME_GRAMMAR_SCHEMA_H

#include "base/json.h"
#include "runtime/grammar/lexeme.h"

enum shape_kind { SHAPE_CONSTANTS, SHAPE_NUMBER, SHAPE_STRING, SHAPE_ARRAY, SHAPE_OBJECT };

struct member {
    const char *name; /* NULL in an array */
    bool is_required;
    struct rule *rule;
};

struct shape {
    enum shape_kind kind;
    struct shape *next;
    bool is_possible; /* some finite value has it */
    bool is_tagged;   /* it begins with a constant, as no earlier shape of its rule does */
    uint32_t width;   /* without its members' */

    const json_t **constants; /* neither arrays nor objects */
    size_t n_constants;

    const struct lexeme *lexeme; /* of a number, or between the quotes of a string */

    /* An array or object has its members in order, then from min_rest to max_rest others. */
    struct member *members;
    size_t n_members;
    struct rule *rest, *rest_key; /* rest is NULL if max_rest is 0; rest_key is an object's */
    uint32_t min_rest, max_rest;
};

struct rule {
    struct shape *shapes;
    struct rule *older, *newer; /* in the same schema; the root is the oldest */
    bool is_possible;
    int32_t first_node; /* for whoever turns it into nodes */

    /* For compiling it. */
    const struct place *places; /* the subschemas that all apply */
    int n_places;
    unsigned types;
    const struct place *blamed_place; /* what last ruled out a shape */
    const char *blamed_keyword;
    uint32_t width;
};

static inline bool shape_has_rest(const struct shape *s) {
    return s->rest && s->rest->is_possible && (!s->rest_key || s->rest_key->is_possible);
}

/* Accepts every text but the names of an object's members. */
const struct automaton *shape_other_names(struct compiler *c, const struct shape *s);

/* Each returns the root, which is possible; or NULL. */
struct rule *schema_compile(struct compiler *c, const json_t *schema, bool strict);

/* The arguments of a tool are an object, which has only the keys that its schema mentions. A
 * schema of NULL allows any object. */
struct rule *schema_compile_arguments(struct compiler *c, const json_t *schema, bool strict);

#endif
