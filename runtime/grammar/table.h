/* table.h: numbers distinct byte strings in the order of their arrival, from 0. A zeroed struct is
 * an empty table. */
#ifndef RUNTIME_GRAMMAR_TABLE_H
#define RUNTIME_GRAMMAR_TABLE_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

struct table_entry {
    size_t start; /* in table.words */
    uint32_t n_bytes, hash;
    int32_t older; /* in the same bucket, or -1 */

    /* The owner's, and zero at first. */
    uint32_t number;
    const void *pointer;
};

struct table {
    struct table_entry *entries;
    int32_t n_entries;
    uint64_t *words;
    int32_t *buckets;
    size_t entries_capacity, n_words, words_capacity, n_buckets;
};

/* The number of a key, which is added if it is new; or -1. The key must not lie in the table. */
int32_t table_add(struct table *t, const void *key, size_t n_bytes, struct pawl_error *err);

/* Aligned to 8 bytes, and valid until the next table_add. */
static inline const void *table_key(const struct table *t, int32_t id) {
    return t->words + t->entries[id].start;
}

/* Forgets all but the first n_entries, in constant time for each. */
void table_truncate(struct table *t, int32_t n_entries);

void table_free(struct table *t);

#endif
