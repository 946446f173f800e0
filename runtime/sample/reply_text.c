#include "runtime/sample/reply_text.h"

#include "base/utf8.h"
#include "base/util.h"

enum { USUAL_TOKEN_BYTES = 1024 };

/* Knuth-Morris-Pratt, so that the cost for each byte does not grow with the stop string. */
struct stop_matcher {
    const char *text;
    size_t n_bytes, n_matched;
    size_t *fallback; /* for each length matched, the longest shorter match that it ends in */
};

static size_t extend(const struct stop_matcher *m, size_t n_matched, char next) {
    while (n_matched && m->text[n_matched] != next) n_matched = m->fallback[n_matched];
    return n_matched + (m->text[n_matched] == next);
}

bool reply_text_init(struct reply_text *r, struct arena *arena, const struct pawl_text stops[],
                     size_t n_stops, struct pawl_error *err) {
    *r = (struct reply_text){.n_stops = n_stops};
    r->stops = arena_array(arena, n_stops, sizeof *r->stops, err);
    if (!r->stops) return false;
    size_t longest = 0;
    for (size_t i = 0; i < n_stops; i++) {
        struct stop_matcher *m = &r->stops[i];
        m->n_bytes = stops[i].n_bytes;
        m->text = arena_copy(arena, stops[i].data, m->n_bytes, err);
        m->fallback = arena_array(arena, m->n_bytes + 1, sizeof *m->fallback, err);
        if (!m->text || !m->fallback) return false;
        for (size_t n = 2; n <= m->n_bytes; n++)
            m->fallback[n] = extend(m, m->fallback[n - 1], m->text[n - 1]);
        longest = max_size(longest, m->n_bytes);
    }
    buf_reserve(&r->text, longest + USUAL_TOKEN_BYTES);
    buf_reserve(&r->bytes, USUAL_TOKEN_BYTES);
    return buf_check(&r->text, err) && buf_check(&r->bytes, err);
}

void reply_text_free(struct reply_text *r) {
    buf_free(&r->text);
    buf_free(&r->bytes);
}

void reply_text_restart(struct reply_text *r) {
    buf_truncate(&r->text, 0);
    buf_truncate(&r->bytes, 0);
    r->n_ready = 0;
    r->stopped = false;
    for (size_t i = 0; i < r->n_stops; i++) r->stops[i].n_matched = 0;
}

/* Returns the length of the longest stop string that this byte completes, or 0. */
static size_t match_byte(struct reply_text *r, char next) {
    size_t n_found = 0;
    for (struct stop_matcher *m = r->stops; m < r->stops + r->n_stops; m++) {
        m->n_matched = extend(m, m->n_matched, next);
        if (m->n_matched < m->n_bytes) continue;
        n_found = max_size(n_found, m->n_bytes);
        m->n_matched = m->fallback[m->n_bytes];
    }
    return n_found;
}

bool reply_text_add(struct reply_text *r, const char *bytes, size_t n_bytes, bool may_stop,
                    bool at_end, struct pawl_error *err) {
    buf_consume(&r->text, r->n_ready);
    r->n_ready = 0;
    if (r->stopped) return true;

    size_t i = r->text.n_bytes;
    buf_add(&r->bytes, bytes, n_bytes);
    buf_consume(&r->bytes, utf8_repair(&r->text, r->bytes.data, r->bytes.n_bytes, at_end));
    if (!buf_check(&r->text, err) || !buf_check(&r->bytes, err)) return false;

    for (; i < r->text.n_bytes && !r->stopped; i++) {
        const size_t n_found = match_byte(r, r->text.data[i]);
        r->stopped = n_found && may_stop;
        if (r->stopped) buf_truncate(&r->text, i + 1 - n_found);
    }
    size_t n_held = 0;
    for (size_t s = 0; s < r->n_stops && !r->stopped && !at_end; s++)
        n_held = max_size(n_held, r->stops[s].n_matched);
    r->n_ready = r->text.n_bytes - n_held;
    return true;
}
