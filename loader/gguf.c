/* A GGUF file is, in little-endian numbers:
 *
 *   "GGUF", u32 version, u64 count of tensors, u64 count of keys
 *   for each key      string name, u32 type, value
 *   for each tensor   string name, u32 n_dims, u64 dims (innermost first), u32 type, u64 offset
 *   padding up to general.alignment, then the data that the offsets count from
 *
 * A string is a u64 length and its bytes. An array is a u32 type, a u64 count and its items.
 *
 * Each part of a split file has this form. The first holds the metadata, and all have split.no
 * (from 0), split.count and split.tensors.count, which counts the tensors of all the parts. */
#include "loader/gguf.h"

#include "base/half.h"
#include "base/mem.h"
#include "base/util.h"
#include "loader/catalog.h"
#include "loader/gguf_name.h"
#include "loader/stored_type.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_ALIGNMENT = 32, TYPE_STRING = 8, TYPE_ARRAY = 9 };

static const struct value_type {
    enum gguf_kind kind;
    uint8_t n_bytes; /* of the part whose size is fixed */
    bool is_signed;
} value_types[] = {
    {GGUF_INTEGER, 1, false}, {GGUF_INTEGER, 1, true},  {GGUF_INTEGER, 2, false},
    {GGUF_INTEGER, 2, true},  {GGUF_INTEGER, 4, false}, {GGUF_INTEGER, 4, true},
    {GGUF_REAL, 4, true},     {GGUF_BOOL, 1, false},    {GGUF_STRING, 8, false},
    {GGUF_ARRAY, 12, false},  {GGUF_INTEGER, 8, false}, {GGUF_INTEGER, 8, true},
    {GGUF_REAL, 8, true},
};

struct entry {
    const char *key;
    const uint8_t *value;
    uint32_t type;
};

struct gguf {
    struct entry *entries; /* sorted by key */
    size_t n_entries, capacity;
};

/* ---- Values whose extent has been checked ---- */

static uint64_t load(const uint8_t *at, size_t n_bytes) {
    uint64_t bits = 0;
    memcpy(&bits, at, n_bytes);
    return bits;
}

static int64_t load_integer(const uint8_t *at, const struct value_type *type) {
    const uint64_t bits = load(at, type->n_bytes), sign = UINT64_C(1) << (8 * type->n_bytes - 1);
    if (type->is_signed) return (int64_t)((bits ^ sign) - sign);
    return bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
}

static struct gguf_value load_value(const uint8_t *at, uint32_t type_id) {
    const struct value_type *type = &value_types[type_id];
    struct gguf_value v = {.kind = type->kind};
    switch (type->kind) {
    case GGUF_INTEGER:
        v.integer = load_integer(at, type);
        v.real = (double)v.integer;
        break;
    case GGUF_REAL:
        if (type->n_bytes == sizeof v.real)
            memcpy(&v.real, at, sizeof v.real);
        else
            v.real = float_from_bits((uint32_t)load(at, 4));
        break;
    case GGUF_BOOL: v.integer = *at != 0; break;
    case GGUF_STRING:
        v.n_bytes = load(at, 8);
        v.text = (const char *)at + 8;
        break;
    case GGUF_ARRAY:
        v.item_type = (uint32_t)load(at, 4);
        v.n_items = load(at + 4, 8);
        v.next_item = at + 12;
        break;
    }
    return v;
}

static int by_key(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    return strcmp(a->key, b->key);
}

bool gguf_get(const struct gguf *g, const char *key, struct gguf_value *out) {
    const struct entry wanted = {.key = key};
    const struct entry *found =
        g->n_entries ? bsearch(&wanted, g->entries, g->n_entries, sizeof wanted, by_key) : NULL;
    if (found) *out = load_value(found->value, found->type);
    return found != NULL;
}

bool gguf_next(struct gguf_value *array, struct gguf_value *item) {
    if (array->kind != GGUF_ARRAY || array->n_items == 0) return false;
    *item = load_value(array->next_item, array->item_type);
    array->next_item += value_types[array->item_type].n_bytes + item->n_bytes;
    array->n_items--;
    return true;
}

/* ---- Checking ---- */

struct reader {
    struct catalog *catalog;
    const char *path;
    struct file_map file;
    size_t at;
    const char *subject; /* what is being read, for messages */
    struct pawl_error *err;
};

static bool skip(struct reader *r, uint64_t n_items, size_t item_bytes) {
    if (n_items > (r->file.n_bytes - r->at) / item_bytes)
        return error_set(r->err, PAWL_BAD_MODEL,
                         "%s: the file ends within %s, after %zu bytes; is the download complete?",
                         r->path, r->subject, r->file.n_bytes);
    r->at += n_items * item_bytes;
    return true;
}

static bool read_number(struct reader *r, uint64_t *out, size_t n_bytes) {
    if (!skip(r, 1, n_bytes)) return false;
    *out = load(r->file.data + r->at - n_bytes, n_bytes);
    return true;
}

static bool damaged(struct reader *r, const char *fault, uint64_t number) {
    return error_set(r->err, PAWL_BAD_MODEL, "%s: %s has %s (%" PRIu64 "); the file is damaged",
                     r->path, r->subject, fault, number);
}

/* Reads a name from `list`, and makes it the subject. */
static bool read_name(struct reader *r, const char *list) {
    enum { MAX_NAME_BYTES = 65535 };
    uint64_t n_bytes;
    r->subject = list;
    if (!read_number(r, &n_bytes, 8)) return false;
    if (n_bytes == 0 || n_bytes > MAX_NAME_BYTES)
        return damaged(r, "a name of an impossible length", n_bytes);
    const uint8_t *text = r->file.data + r->at;
    if (!skip(r, n_bytes, 1)) return false;
    if (memchr(text, 0, n_bytes)) return damaged(r, "a NUL in the name at an offset", r->at);
    r->subject = arena_copy(&r->catalog->memory, text, n_bytes, r->err);
    return r->subject != NULL;
}

static bool read_type(struct reader *r, uint64_t *type) {
    if (!read_number(r, type, 4)) return false;
    return *type < COUNT_OF(value_types) || damaged(r, "a value of an unknown type", *type);
}

static bool skip_value(struct reader *r, uint64_t type) {
    uint64_t n_items = 1, n_bytes;
    if (type == TYPE_ARRAY && !(read_type(r, &type) && read_number(r, &n_items, 8))) return false;
    if (type == TYPE_ARRAY)
        return error_set(r->err, PAWL_BAD_MODEL,
                         "%s: %s holds arrays within an array, which pawl "
                         "does not read",
                         r->path, r->subject);
    if (type != TYPE_STRING) return skip(r, n_items, value_types[type].n_bytes);
    for (uint64_t i = 0; i < n_items; i++)
        if (!read_number(r, &n_bytes, 8) || !skip(r, n_bytes, 1)) return false;
    return true;
}

static bool read_entries(struct reader *r, struct gguf *g, uint64_t n_entries) {
    /* The array grows as entries prove real: the count alone must not cost memory. */
    while (g->n_entries < n_entries) {
        uint64_t type;
        if (!read_name(r, "the metadata") || !read_type(r, &type)) return false;
        const struct entry entry = {r->subject, r->file.data + r->at, (uint32_t)type};
        if (!skip_value(r, type) ||
            !mem_grow(&g->entries, &g->capacity, g->n_entries + 1, sizeof entry, r->err))
            return false;
        g->entries[g->n_entries++] = entry;
    }
    if (g->n_entries) qsort(g->entries, g->n_entries, sizeof *g->entries, by_key);
    for (size_t i = 1; i < g->n_entries; i++)
        if (by_key(&g->entries[i - 1], &g->entries[i]) == 0)
            return error_set(r->err, PAWL_BAD_MODEL, "%s: the key %s occurs twice", r->path,
                             g->entries[i].key);
    return true;
}

static bool read_tensor(struct reader *r, struct checkpoint_tensor *t, uint64_t *offset) {
    uint64_t n_dims, type_id;
    if (!read_name(r, "the list of tensors") || !read_number(r, &n_dims, 4)) return false;
    if (n_dims > CHECKPOINT_MAX_DIMS) return damaged(r, "too many dimensions", n_dims);
    *t = (struct checkpoint_tensor){.name = r->subject, .file = r->path, .n_dims = (int)n_dims};
    for (int i = t->n_dims - 1; i >= 0; i--) {
        uint64_t dim;
        if (!read_number(r, &dim, 8)) return false;
        if (dim > INT64_MAX) return damaged(r, "an impossible dimension", dim);
        t->dims[i] = (int64_t)dim;
    }
    if (!read_number(r, &type_id, 4) || !read_number(r, offset, 8)) return false;

    const struct stored_type *type = stored_type_of_gguf((uint32_t)type_id);
    if (type) return catalog_set_type(t, type, r->err);
    t->type_name = arena_printf(&r->catalog->memory, r->err, "GGUF type %" PRIu64, type_id);
    return t->type_name != NULL;
}

static bool read_tensors(struct reader *r, uint64_t n_tensors, size_t alignment) {
    struct checkpoint_tensor t;
    uint64_t offset;

    /* The data starts after the list, so one pass finds its end and a second places the tensors. */
    const size_t list_start = r->at;
    for (uint64_t i = 0; i < n_tensors; i++)
        if (!read_tensor(r, &t, &offset)) return false;
    const size_t data_start = round_up_size(r->at, alignment);

    r->at = list_start;
    for (uint64_t i = 0; i < n_tensors; i++) {
        if (!read_tensor(r, &t, &offset)) return false;
        if (offset % alignment != 0) return damaged(r, "an offset that is not aligned", offset);
        if (!catalog_add(r->catalog, &t, &r->file, data_start, offset, r->err)) return false;
    }
    return true;
}

static bool read_signature(struct reader *r) {
    if (memcmp(r->file.data, "GGUF", min_size(r->file.n_bytes, 4)) != 0)
        return error_set(r->err, PAWL_BAD_MODEL,
                         "%s is not a GGUF file; a model is a GGUF file or a safetensors folder",
                         r->path);
    uint64_t version;
    if (!skip(r, 4, 1) || !read_number(r, &version, 4)) return false;
    if (version == 2 || version == 3) return true;
    if (version == 2U << 24 || version == 3U << 24)
        return error_set(r->err, PAWL_BAD_MODEL, "%s is big-endian; use a little-endian GGUF file",
                         r->path);
    return error_set(r->err, PAWL_BAD_MODEL,
                     "%s has GGUF version %" PRIu64 ", but pawl reads 2 and 3; convert it again",
                     r->path, version);
}

static bool read_file(struct reader *r, struct gguf *g) {
    uint64_t n_tensors, n_entries;
    if (!catalog_map(r->catalog, &r->file, r->path, r->err) || !read_signature(r) ||
        !read_number(r, &n_tensors, 8) || !read_number(r, &n_entries, 8) ||
        !read_entries(r, g, n_entries))
        return false;

    struct gguf_value alignment = {.integer = DEFAULT_ALIGNMENT};
    r->subject = "general.alignment";
    gguf_get(g, r->subject, &alignment);
    const uint64_t n = (uint64_t)alignment.integer;
    if (n == 0 || n > UINT32_MAX || (n & (n - 1)))
        return damaged(r, "a value that is no 32-bit power of two", n);
    return read_tensors(r, n_tensors, n);
}

void gguf_close(struct gguf *g) {
    if (!g) return;
    mem_free(g->entries);
    mem_free(g);
}

static struct gguf *open_file(struct catalog *catalog, const char *path, struct pawl_error *err) {
    struct reader r = {.catalog = catalog, .path = path, .subject = "the header", .err = err};
    struct gguf *g = mem_zalloc(sizeof *g, err);
    if (g && read_file(&r, g)) return g;
    gguf_close(g);
    return NULL;
}

/* ---- Split files ---- */

/* What a file says of itself. */
struct split {
    int64_t index, n_parts, n_tensors;
};

static struct split split_of(const struct gguf *g) {
    struct gguf_value index = {0}, n_parts = {0}, n_tensors = {0};
    gguf_get(g, "split.no", &index);
    gguf_get(g, "split.count", &n_parts);
    gguf_get(g, "split.tensors.count", &n_tensors);
    return (struct split){index.integer, n_parts.integer, n_tensors.integer};
}

/* A whole file may have any name that is not a later part's. */
static bool check_place(struct split s, const char *path, struct gguf_name given, int part,
                        struct pawl_error *err) {
    if (s.n_parts <= 1)
        return (part == 1 && given.part == 1) ||
               error_set(err, PAWL_BAD_MODEL,
                         "%s is a whole GGUF file, not part %d of %d; download that part again",
                         path, part, given.n_parts);
    if (s.index == part - 1 && s.n_parts == given.n_parts) return true;
    return error_set(err, PAWL_BAD_MODEL,
                     "%s holds part %" PRIu64 " of %" PRId64
                     " of a split GGUF file, which its name "
                     "does not say; the parts must keep their names, as in "
                     "NAME-00001-of-%05" PRId64 ".gguf",
                     path, (uint64_t)s.index + 1, s.n_parts, s.n_parts);
}

static struct gguf *open_part(struct catalog *catalog, struct gguf_name given, int part,
                              struct pawl_error *err) {
    const char *path = gguf_name_of_part(&catalog->memory, given, part, err);
    if (!path) return NULL;
    if (part != given.part && !file_exists(path)) {
        error_set(err, PAWL_BAD_MODEL,
                  "%s is missing; a split GGUF file needs all its %d parts in one folder", path,
                  given.n_parts);
        return NULL;
    }
    struct gguf *g = open_file(catalog, path, err);
    if (g && check_place(split_of(g), path, given, part, err)) return g;
    gguf_close(g);
    return NULL;
}

static bool read_later_parts(struct catalog *catalog, struct gguf_name given, struct split first,
                             struct pawl_error *err) {
    if (first.n_parts <= 1) return true;
    for (int part = 2; part <= given.n_parts; part++) {
        struct gguf *g = open_part(catalog, given, part, err);
        if (!g) return false;
        const int64_t n_tensors = split_of(g).n_tensors;
        gguf_close(g);
        if (n_tensors != first.n_tensors)
            return error_set(err, PAWL_BAD_MODEL,
                             "%s: part %d is of a model with %" PRId64
                             " tensors, and part 1 of one "
                             "with %" PRId64 "; download the parts again",
                             given.path, part, n_tensors, first.n_tensors);
    }
    return (int64_t)catalog->n_tensors == first.n_tensors ||
           error_set(err, PAWL_BAD_MODEL,
                     "%s: the parts hold %zu tensors in place of %" PRId64 ", so they are not all "
                     "of one file; download them again",
                     given.path, catalog->n_tensors, first.n_tensors);
}

struct gguf *gguf_open(struct catalog *catalog, const char *path, struct pawl_error *err) {
    const struct gguf_name given = gguf_name_parse(path);
    struct gguf *g = open_part(catalog, given, 1, err);
    if (g && read_later_parts(catalog, given, split_of(g), err) && catalog_finish(catalog, err))
        return g;
    gguf_close(g);
    return NULL;
}
