#include "loader/template/dict.h"

#include "base/util.h"

#include <string.h>

enum { MOST_SCANNED = 16 }; /* up to this capacity, a scan beats hashing */

/* Equal values must agree, and 1 == 1.0 == true. */
static uint64_t hash(struct tpl *t, struct value key) {
    uint64_t h = 0;
    if (value_is_number(key)) {
        const double x = value_as_real(t, key);
        if (x != 0) memcpy(&h, &x, sizeof h);
    } else if (key.kind == VALUE_STRING) {
        tpl_scan(t, str_length(key.string));
        for (size_t i = 0; i < str_length(key.string); i++)
            h = (h + str_code(key.string, i)) * 0x9e3779b97f4a7c15U;
    }
    return mix64(h);
}

/* The slot that holds the key, or the empty one where it belongs. */
static size_t *find_slot(struct tpl *t, const struct dict *d, struct value key) {
    const size_t n_slots = 2 * d->capacity;
    size_t i = hash(t, key) % n_slots;
    while (d->slots[i] && !value_equal(t, d->entries[d->slots[i] - 1].key, key))
        i = (i + 1) % n_slots;
    return &d->slots[i];
}

static void reserve(struct tpl *t, struct dict *d, size_t capacity) {
    struct dict_entry *entries = tpl_alloc(t, capacity, sizeof *entries);
    if (d->n) memcpy(entries, d->entries, d->n * sizeof *entries);
    d->entries = entries;
    d->capacity = capacity;
    if (capacity <= MOST_SCANNED) return;
    d->slots = tpl_alloc(t, 2 * capacity, sizeof *d->slots);
    for (size_t i = 0; i < d->n; i++) *find_slot(t, d, entries[i].key) = i + 1;
}

struct dict *dict_create(struct tpl *t, size_t capacity) {
    struct dict *d = tpl_alloc(t, 1, sizeof *d);
    reserve(t, d, capacity);
    return d;
}

bool dict_takes_key(struct value key) { return key.kind != VALUE_LIST && key.kind != VALUE_DICT; }

/* The entry's number, counted from 1; 0 if there is none. */
static size_t find_entry(struct tpl *t, const struct dict *d, struct value key) {
    if (!dict_takes_key(key)) value_fail(t, key, "a hashable key");
    if (d->slots) return *find_slot(t, d, key);
    for (size_t i = 0; i < d->n; i++) {
        const struct value *other = &d->entries[i].key;
        if (key.kind == VALUE_STRING
                ? other->kind == VALUE_STRING && str_equal(t, other->string, key.string)
                : value_equal(t, *other, key))
            return i + 1;
    }
    return 0;
}

const struct value *dict_find(struct tpl *t, const struct dict *d, struct value key) {
    const size_t number = find_entry(t, d, key);
    return number ? &d->entries[number - 1].value : NULL;
}

void dict_set(struct tpl *t, struct dict *d, struct value key, struct value value) {
    const size_t number = find_entry(t, d, key);
    if (number) {
        d->entries[number - 1].value = value;
        return;
    }
    if (d->n == d->capacity) reserve(t, d, max_size(2 * d->capacity, 4));
    if (d->slots) *find_slot(t, d, key) = d->n + 1;
    d->entries[d->n++] = (struct dict_entry){key, value};
}

void dict_clear(struct tpl *t, struct dict *d) {
    d->n = 0;
    if (!d->slots) return;
    tpl_scan(t, d->capacity);
    memset(d->slots, 0, 2 * d->capacity * sizeof *d->slots);
}

struct list dict_items(struct tpl *t, const struct dict *d) {
    struct list items = {0};
    for (size_t i = 0; i < d->n; i++)
        list_add(t, &items, value_pair(t, d->entries[i].key, d->entries[i].value));
    return items;
}
