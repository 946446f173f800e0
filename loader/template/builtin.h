/* builtin.h: filters, tests, methods and global functions, which are all rows of tables.
 *
 * The arguments of a call are a dict: first those keyed 0, 1, 2 and so on, then those with names.
 */
#ifndef LOADER_TEMPLATE_BUILTIN_H
#define LOADER_TEMPLATE_BUILTIN_H

#include "loader/template/dict.h"

enum { BUILTIN_MAX_PARAMETERS = 4, BUILTIN_VARIADIC = -1 };

struct call {
    struct value self;                        /* what is filtered or tested, or a method's object */
    struct value arg[BUILTIN_MAX_PARAMETERS]; /* by parameter; absent where not given */
    const struct dict *args;                  /* as given, for a variadic function */
    size_t n_positional;
    int variant;
};

/* A table ends with a zeroed row. */
struct builtin {
    const char *name;
    struct value (*run)(struct tpl *t, const struct call *c); /* NULL: a method that would mutate */
    int variant;    /* tells apart the rows that share a function */
    int n_required; /* or BUILTIN_VARIADIC, to take any arguments */
    const char *parameters[BUILTIN_MAX_PARAMETERS];
};

struct value builtin_call(struct tpl *t, const struct builtin *b, struct value self,
                          const struct dict *args);

/* Each returns NULL if there is none. */
const struct builtin *builtin_find(const struct builtin *table, struct str name);
const struct builtin *filter_find(struct str name);
const struct builtin *sequence_filter_find(struct str name);
const struct builtin *predicate_find(struct str name); /* what Jinja calls a test */
const struct builtin *method_find(struct value self, struct str name);
const struct builtin *string_method_find(struct str name);
const struct builtin *global_find(struct str name);

_Noreturn void builtin_fail_unknown(struct tpl *t, const char *kind, struct str name);
_Noreturn void builtin_fail_argument(struct tpl *t, const char *function, struct value key);

/* An optional argument for which none is a value like any other. */
static inline struct value builtin_or(struct value arg, struct value otherwise) {
    return arg.kind == VALUE_ABSENT ? otherwise : arg;
}

/* An optional integer argument, which none leaves out too. */
static inline int64_t builtin_int(struct tpl *t, struct value arg, int64_t otherwise) {
    return value_is_given(arg) ? value_as_int(t, arg) : otherwise;
}

#endif
