/* json_types.h: sets of the types that JSON Schema knows. */
#ifndef BASE_JSON_TYPES_H
#define BASE_JSON_TYPES_H

#include <jansson.h>

enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 127,
};

/* The set that a name such as "number" stands for; 0 if it is no such name. */
unsigned json_type_named(const json_t *name);

#endif
