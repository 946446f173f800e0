#include "runtime/grammar/table.h"

#include "base/mem.h"
#include "base/util.h"

#include <string.h>

static void link_entry(struct table *t, int32_t id) {
    int32_t *bucket = &t->buckets[t->entries[id].hash & (t->n_buckets - 1)];
    t->entries[id].older = *bucket;
    *bucket = id;
}

static bool make_room(struct table *t, size_t n_words, struct pawl_error *err) {
    const size_t n_entries = (size_t)t->n_entries + 1;
    if (!mem_grow(&t->words, &t->words_capacity, t->n_words + n_words, sizeof *t->words, err) ||
        !mem_grow(&t->entries, &t->entries_capacity, n_entries, sizeof *t->entries, err))
        return false;
    if (n_entries <= t->n_buckets) return true;
    if (!mem_grow(&t->buckets, &t->n_buckets, n_entries, sizeof *t->buckets, err)) return false;
    memset(t->buckets, -1, t->n_buckets * sizeof *t->buckets);
    for (int32_t id = 0; id < t->n_entries; id++) link_entry(t, id);
    return true;
}

int32_t table_add(struct table *t, const void *key, size_t n_bytes, struct pawl_error *err) {
    const size_t n_words = n_bytes / sizeof *t->words + 1;
    if (!make_room(t, n_words, err)) return -1;

    /* The key goes where it will stay if it is new, padded to whole words. */
    uint64_t *words = t->words + t->n_words, sum = n_bytes;
    words[n_words - 1] = 0;
    if (n_bytes) memcpy(words, key, n_bytes);
    for (size_t i = 0; i < n_words; i++) sum = mix64(sum ^ words[i]);
    const uint32_t hash = (uint32_t)sum;

    for (int32_t id = t->buckets[hash & (t->n_buckets - 1)]; id >= 0; id = t->entries[id].older) {
        const struct table_entry *e = &t->entries[id];
        if (e->hash == hash && e->n_bytes == n_bytes && !memcmp(table_key(t, id), words, n_bytes))
            return id;
    }
    t->entries[t->n_entries] =
        (struct table_entry){.start = t->n_words, .n_bytes = (uint32_t)n_bytes, .hash = hash};
    t->n_words += n_words;
    link_entry(t, t->n_entries);
    return t->n_entries++;
}

void table_truncate(struct table *t, int32_t n_entries) {
    while (t->n_entries > n_entries) {
        const struct table_entry *last = &t->entries[--t->n_entries];
        t->buckets[last->hash & (t->n_buckets - 1)] = last->older;
        t->n_words = last->start;
    }
}

void table_free(struct table *t) {
    mem_free(t->entries);
    mem_free(t->words);
    mem_free(t->buckets);
    *t = (struct table){0};
}
