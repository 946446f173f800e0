/* utf8proc decomposes and composes. The step between them, putting marks in order, is done here:
 * utf8proc's own takes quadratic time on a long run of marks. */
#include "loader/tokenizer/nfc.h"

#include "base/mem.h"
#include "base/utf8.h"

#include <string.h>
#include <utf8proc.h>

enum { MAX_DECOMPOSED_CODES = 4, N_COMBINING_CLASSES = 256 };

struct codes {
    int32_t *items;
    size_t n_items, capacity;
};

/* True for a character that is in normal form, and never joins what precedes it. U+11A7 is one,
 * though some versions of utf8proc lose it after a Hangul syllable. */
static bool is_boundary(uint32_t code) {
    return code < 0x300 || code == 0x11a7 || (code >= 0x4e00 && code <= 0x9fff);
}

static int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

/* A stable counting sort by combining class. `spare` has room for n_marks. */
static void sort_marks(int32_t *marks, size_t n_marks, int32_t *spare) {
    size_t starts[N_COMBINING_CLASSES + 1] = {0};
    for (size_t i = 0; i < n_marks; i++) starts[combining_class(marks[i]) + 1]++;
    for (int i = 1; i < N_COMBINING_CLASSES; i++) starts[i] += starts[i - 1];
    for (size_t i = 0; i < n_marks; i++) spare[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, spare, n_marks * sizeof *marks);
}

static bool order_marks(struct codes *c, struct pawl_error *err) {
    for (size_t start = 0, end; start < c->n_items; start = end + 1) {
        bool in_order = true;
        int previous = 0;
        for (end = start; end < c->n_items; end++) {
            const int current = combining_class(c->items[end]);
            if (!current) break;
            in_order = in_order && previous <= current;
            previous = current;
        }
        if (in_order) continue;
        if (!mem_grow(&c->items, &c->capacity, c->n_items + end - start, sizeof *c->items, err))
            return false;
        sort_marks(c->items + start, end - start, c->items + c->n_items);
    }
    return true;
}

static bool normalize_run(struct buf *out, const char *text, size_t n_bytes, struct codes *c,
                          struct pawl_error *err) {
    const utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    c->n_items = 0;
    for (size_t i = 0; i < n_bytes;) {
        uint32_t code;
        i += (size_t)utf8_decode(text + i, n_bytes - i, &code);
        if (!mem_grow(&c->items, &c->capacity, c->n_items + MAX_DECOMPOSED_CODES, sizeof *c->items,
                      err))
            return false;
        c->n_items += (size_t)utf8proc_decompose_char((int32_t)code, c->items + c->n_items,
                                                      MAX_DECOMPOSED_CODES, options, NULL);
    }
    if (!c->n_items) return true;
    if (!order_marks(c, err)) return false;
    const utf8proc_ssize_t n_composed =
        utf8proc_normalize_utf32(c->items, (utf8proc_ssize_t)c->n_items, options);
    for (utf8proc_ssize_t i = 0; i < n_composed; i++) utf8_add(out, (uint32_t)c->items[i]);
    return true;
}

/* The offset of the first character from `at` on for which is_boundary is `wanted`, or n_bytes. */
static size_t find_boundary(const char *text, size_t n_bytes, size_t at, bool wanted) {
    while (at < n_bytes) {
        uint32_t code = (uint8_t)text[at];
        const int n = code < 0x80 ? 1 : utf8_decode(text + at, n_bytes - at, &code);
        if (is_boundary(code) == wanted) break;
        at += (size_t)n;
    }
    return at;
}

bool nfc_normalize(struct buf *out, const char *text, size_t n_bytes, struct pawl_error *err) {
    struct codes codes = {0};
    bool ok = true;
    for (size_t done = 0; ok && done < n_bytes;) {
        size_t start = find_boundary(text, n_bytes, done, false);
        const size_t end = find_boundary(text, n_bytes, start, true);

        /* The run may join the character before it. */
        if (start > done && start < end) start = utf8_previous(text, start);
        buf_add(out, text + done, start - done);
        ok = normalize_run(out, text + start, end - start, &codes, err);
        done = end;
    }
    mem_free(codes.items);
    return ok && buf_check(out, err);
}
