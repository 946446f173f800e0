/* field.h: option tables. One row gives a setting its flag, its request field, its default, its
 * check and its help text. A table ends with a zeroed row. */
#ifndef BASE_FIELD_H
#define BASE_FIELD_H

#include "base/error.h"

#include <stddef.h>
#include <stdio.h>

enum field_type {
    FIELD_BOOL,   /* bool */
    FIELD_INT,    /* int */
    FIELD_INT64,  /* int64_t, read with all its bits */
    FIELD_FLOAT,  /* float */
    FIELD_SIZE,   /* uint64_t bytes, written as 512M or 1.5G (powers of 1024) */
    FIELD_STRING, /* const char *, which borrows the text; starts as NULL */
};

struct field {
    const char *name; /* as in JSON; the flag has hyphens for underscores */
    size_t offset;
    enum field_type type;
    double initial, min, max; /* for numbers */
    const char *help;
};

/* The first two members of a row. */
#define FIELD_OF(type, member) #member, offsetof(type, member)

void field_init(void *object, const struct field *table);

/* Finds a row by the first n_bytes of `name`, in which - and _ are the same. NULL if none. */
const struct field *field_find(const struct field *table, const char *name, size_t n_bytes);

/* Parses, checks and stores a value: a flag's argument, or a number or boolean in JSON. */
bool field_set(void *object, const struct field *f, const char *text, struct pawl_error *err);

/* Checks every value of an object that was filled directly. */
bool field_check(const void *object, const struct field *table, struct pawl_error *err);

/* One line for each row. */
void field_print_help(FILE *out, const struct field *table);

/* A size for people, such as "1.5 GiB". Use it as format_size(n).text, within one expression. */
struct size_text {
    char text[24];
};
struct size_text format_size(size_t n_bytes);

#endif
