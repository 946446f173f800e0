/* value.h: what a template computes with: Python's types, and Jinja's own.
 *
 * Values are passed by copy and never freed one by one. Only namespaces, iterators and loops change
 * after they are made. An operation on the wrong type fails, as it does in Python. */
#ifndef LOADER_TEMPLATE_VALUE_H
#define LOADER_TEMPLATE_VALUE_H

#include "loader/template/str.h"

/* The order counts: STRING to RANGE take subscripts, and STRING to DICT are iterable. */
enum value_kind {
    VALUE_ABSENT, /* an argument that was not given; templates never see it */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_VIEW,     /* a dict's keys, values or items: has a length, but no subscripts */
    VALUE_ITERATOR, /* from map, select and the like: always true, and can be read only once */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
};

/* A zeroed struct is the empty list. */
struct list {
    struct run run;
};

struct value {
    enum value_kind kind;
    bool markup; /* a string from `safe` or `escape`: + escapes the other operand for HTML */
    union {
        int64_t integer; /* BOOL, INT */
        double real;
        struct str string;   /* for UNDEFINED, the name that was missing */
        struct list list;    /* LIST, TUPLE, VIEW */
        struct list *unread; /* ITERATOR */
        struct dict *dict;   /* DICT, NAMESPACE */
        struct loop *loop;
        struct {
            int64_t start, step;
            size_t n;
        } range;
        struct {
            const struct node *definition;
            struct scope *scope;
        } macro;
        struct {
            const struct builtin *builtin;
            const struct value *self; /* of a method; otherwise NULL */
        } function;
    };
};

static inline struct value value_none(void) { return (struct value){.kind = VALUE_NONE}; }
static inline struct value value_undefined(struct str name) {
    return (struct value){.kind = VALUE_UNDEFINED, .string = name};
}
static inline struct value value_bool(bool b) {
    return (struct value){.kind = VALUE_BOOL, .integer = b};
}
static inline struct value value_int(int64_t i) {
    return (struct value){.kind = VALUE_INT, .integer = i};
}
static inline struct value value_float(double x) {
    return (struct value){.kind = VALUE_FLOAT, .real = x};
}
static inline struct value value_string(struct str s) {
    return (struct value){.kind = VALUE_STRING, .string = s};
}
static inline struct value value_list(enum value_kind kind, struct list list) {
    return (struct value){.kind = kind, .list = list};
}
static inline struct value value_dict(enum value_kind kind, struct dict *dict) {
    return (struct value){.kind = kind, .dict = dict};
}
struct value value_iterator(struct tpl *t, struct list items);
struct value value_pair(struct tpl *t, struct value first, struct value second);

static inline bool value_is_integer(struct value v) {
    return v.kind == VALUE_INT || v.kind == VALUE_BOOL;
}
static inline bool value_is_number(struct value v) {
    return value_is_integer(v) || v.kind == VALUE_FLOAT;
}

/* Whether an optional argument was given as something other than none. */
static inline bool value_is_given(struct value v) {
    return v.kind != VALUE_ABSENT && v.kind != VALUE_NONE;
}

/* Python's name for the type. */
const char *value_type(struct value v);

/* Fails with "expected WANTED, not TYPE", or with the name of an undefined value. */
_Noreturn void value_fail(struct tpl *t, struct value v, const char *wanted);

/* The contents of a value that must have the type already. */
int64_t value_as_int(struct tpl *t, struct value v);
double value_as_real(struct tpl *t, struct value v);
struct str value_as_str(struct tpl *t, struct value v);

bool value_truth(struct value v);
bool value_equal(struct tpl *t, struct value a, struct value b);

/* Negative, zero or positive; NaN if an operand is. */
double value_compare(struct tpl *t, struct value a, struct value b);

/* ---- Sequences ---- */

static inline size_t list_length(struct list list) { return list.run.n; }
static inline struct value list_at(struct list list, size_t i) {
    return ((const struct value *)list.run.items)[i];
}
struct list list_slice(struct list list, size_t start, size_t end);
void list_add(struct tpl *t, struct list *list, struct value v);

size_t value_length(struct tpl *t, struct value v);

/* Anything iterable, in a form that value_length and value_at take. Uses up an iterator. */
struct value value_iterate(struct tpl *t, struct value v);
struct value value_at(struct value sequence, size_t i);

struct list value_to_list(struct tpl *t, struct value iterable);

/* A stable sort of `items` by the parallel list `keys`. */
struct list list_sort(struct tpl *t, struct list items, struct list keys, bool reverse);

#endif
