#include "loader/tokenizer/spacing.h"

#include "base/text.h"
#include "base/util.h"

#include <string.h>

bool spacing_set_scheme(struct spacing *s, const char *scheme, size_t n_bytes,
                        struct pawl_error *err) {
    *s = (struct spacing){.marks_spaces = true};
    if (text_is(scheme, n_bytes, "never")) return true;
    s->prefix[PLACE_START] = PREFIX_IF_MISSING;
    if (text_is(scheme, n_bytes, "first")) return true;
    s->prefix[PLACE_AFTER_ADDED_TOKEN] = PREFIX_IF_MISSING;
    return text_is(scheme, n_bytes, "always") ||
           error_set(err, PAWL_BAD_MODEL,
                     "the prepend_scheme \"%.*s\" is none of always, first and never",
                     (int)min_size(n_bytes, 80), scheme);
}

static bool starts_with_mark(const char *text, size_t n_bytes) {
    return n_bytes >= SPACING_MARK_BYTES && memcmp(text, SPACING_MARK, SPACING_MARK_BYTES) == 0;
}

void spacing_apply(const struct spacing *s, struct buf *out, const char *text, size_t n_bytes,
                   enum spacing_place place) {
    const bool has_space = text[0] == ' ' || starts_with_mark(text, n_bytes);
    if (s->prefix[place] == PREFIX_ALWAYS ||
        s->prefix[place] == (has_space ? PREFIX_IF_PRESENT : PREFIX_IF_MISSING))
        buf_add_string(out, SPACING_MARK);

    size_t start = 0;
    for (size_t i = 0; i < n_bytes && s->marks_spaces; i++) {
        if (text[i] != ' ') continue;
        buf_add(out, text + start, i - start);
        buf_add_string(out, SPACING_MARK);
        start = i + 1;
    }
    buf_add(out, text + start, n_bytes - start);
}

void spacing_unmark(struct buf *out, const char *text, size_t n_bytes) {
    size_t start = 0;
    for (size_t i = 0; i < n_bytes; i++) {
        if (!starts_with_mark(text + i, n_bytes - i)) continue;
        buf_add(out, text + start, i - start);
        buf_add_char(out, ' ');
        start = i + SPACING_MARK_BYTES;
    }
    buf_add(out, text + start, n_bytes - start);
}
