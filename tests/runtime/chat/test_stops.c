#include "runtime/chat/stops.h"

#include <criterion/criterion.h>
#include <string.h>

/* Feeds `text` in pieces of every size, and expects the same each time. */
static void expect_text(const char *text, const char *stop, const char *other_stop,
                        const char *wanted, int found) {
    const struct pawl_text strings[] = {{stop, strlen(stop)}, {other_stop, strlen(other_stop)}};
    const size_t n = strlen(text);
    for (size_t piece = 1; piece <= n; piece++) {
        struct arena arena = {0};
        struct buf sent = {0};
        struct stops s;
        struct pawl_error err;
        cr_assert(stops_init(&s, &arena, strings, 2, &err));
        for (size_t at = 0; at < n; at += piece) {
            const bool last = n - at <= piece;
            stops_add(&s, text + at, last ? n - at : piece, true, last);
            buf_add(&sent, s.text.data, s.n_ready);
        }
        cr_expect_str_eq(buf_text(&sent), wanted);
        cr_expect_eq(s.found, found);
        buf_free(&sent);
        stops_free(&s);
        arena_free(&arena);
    }
}

Test(stops, no_part_of_a_stop_string_is_sent) {
    expect_text("Wed Thu Fri Sat", "u Fri", "#", "Wed Th", 0);
    expect_text("aaaabaab", "aab", "#", "aa", 0);
    expect_text("abababc!", "ababc", "#", "ab", 0);
}

Test(stops, text_that_only_began_a_stop_string_is_released) {
    expect_text("Thu Fry Thu F", "u Fri", "#", "Thu Fry Thu F", -1);
}

Test(stops, the_stop_string_that_ends_first_wins_and_then_the_longest) {
    expect_text("xabcd", "abcd", "bc", "xa", 1);
    expect_text("xabcd", "bc", "abc", "x", 1);
}
