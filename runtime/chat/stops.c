#include "runtime/chat/stops.h"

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

bool stops_init(struct stops *s, struct arena *arena, const struct pawl_text strings[],
                size_t n_strings, struct pawl_error *err) {
    *s = (struct stops){.found = -1, .n_matchers = n_strings};
    s->matchers = arena_array(arena, n_strings, sizeof *s->matchers, err);
    if (!s->matchers) return false;
    size_t longest = 0;
    for (size_t i = 0; i < n_strings; i++) {
        struct stop_matcher *m = &s->matchers[i];
        m->n_bytes = strings[i].n_bytes;
        m->text = arena_copy(arena, strings[i].data, m->n_bytes, err);
        m->fallback = arena_array(arena, m->n_bytes + 1, sizeof *m->fallback, err);
        if (!m->text || !m->fallback) return false;
        for (size_t n = 2; n <= m->n_bytes; n++)
            m->fallback[n] = extend(m, m->fallback[n - 1], m->text[n - 1]);
        longest = max_size(longest, m->n_bytes);
    }
    buf_reserve(&s->text, longest + USUAL_TOKEN_BYTES);
    return buf_check(&s->text, err);
}

void stops_free(struct stops *s) { buf_free(&s->text); }

void stops_restart(struct stops *s) {
    buf_truncate(&s->text, 0);
    s->n_ready = 0;
    s->found = -1;
    for (size_t i = 0; i < s->n_matchers; i++) s->matchers[i].n_matched = 0;
}

/* Returns the longest stop string that this byte completes, or NULL. */
static const struct stop_matcher *match_byte(struct stops *s, char next) {
    const struct stop_matcher *found = NULL;
    for (struct stop_matcher *m = s->matchers; m < s->matchers + s->n_matchers; m++) {
        m->n_matched = extend(m, m->n_matched, next);
        if (m->n_matched < m->n_bytes) continue;
        if (!found || m->n_bytes > found->n_bytes) found = m;
        m->n_matched = m->fallback[m->n_bytes];
    }
    return found;
}

void stops_add(struct stops *s, const char *text, size_t n_bytes, bool may_stop, bool at_end) {
    buf_consume(&s->text, s->n_ready);
    s->n_ready = 0;
    if (s->found >= 0) return;

    size_t i = s->text.n_bytes;
    buf_add(&s->text, text, n_bytes);
    for (; i < s->text.n_bytes; i++) {
        const struct stop_matcher *found = match_byte(s, s->text.data[i]);
        if (!found || !may_stop) continue;
        s->found = (int)(found - s->matchers);
        buf_truncate(&s->text, i + 1 - found->n_bytes);
    }
    size_t n_held = 0;
    for (struct stop_matcher *m = s->matchers; m < s->matchers + s->n_matchers; m++) {
        if (at_end || s->found >= 0) m->n_matched = 0;
        n_held = max_size(n_held, m->n_matched);
    }
    s->n_ready = s->text.n_bytes - n_held;
}
