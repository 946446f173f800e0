/* dict.h: a map that keeps the order of insertion. It holds dicts, namespaces, the variables of a
 * scope and the arguments of a call. A zeroed struct is an empty one. */
#ifndef LOADER_TEMPLATE_DICT_H
#define LOADER_TEMPLATE_DICT_H

#include "loader/template/value.h"

struct dict_entry {
    struct value key, value;
};

struct dict {
    struct dict_entry *entries;
    size_t n, capacity;
    size_t *slots; /* for large dicts: 2 * capacity hashed entry numbers, counted from 1 */
};

struct dict *dict_create(struct tpl *t, size_t capacity);

/* Lists and dicts cannot be keys: the functions below fail on them. */
bool dict_takes_key(struct value key);

/* NULL if the key is not there. Valid until the next dict_set. */
const struct value *dict_find(struct tpl *t, const struct dict *d, struct value key);

void dict_set(struct tpl *t, struct dict *d, struct value key, struct value value);

/* Empties it, and keeps the memory. */
void dict_clear(struct tpl *t, struct dict *d);

/* A list of (key, value) tuples. */
struct list dict_items(struct tpl *t, const struct dict *d);

#endif
