#include "base/utf8.h"
#include "runtime/sample/reply_text.h"

#include <criterion/criterion.h>
#include <string.h>

/* Feeds `bytes` in pieces of every size, and expects the same whole characters each time. */
static void expect_text(const char *bytes, const char *stop, const char *other_stop,
                        const char *wanted, bool stops) {
    const struct pawl_text strings[] = {{stop, strlen(stop)}, {other_stop, strlen(other_stop)}};
    const size_t n = strlen(bytes);
    for (size_t piece = 1; piece <= n; piece++) {
        struct arena arena = {0};
        struct buf sent = {0};
        struct reply_text r;
        struct pawl_error err;
        cr_assert(reply_text_init(&r, &arena, strings, 2, &err));
        for (size_t at = 0; at < n; at += piece) {
            const bool last = n - at <= piece;
            cr_assert(reply_text_add(&r, bytes + at, last ? n - at : piece, true, last, &err));
            cr_assert(utf8_valid(r.text.data, r.n_ready));
            buf_add(&sent, r.text.data, r.n_ready);
        }
        cr_expect_str_eq(buf_text(&sent), wanted);
        cr_expect_eq(r.stopped, stops);
        buf_free(&sent);
        reply_text_free(&r);
        arena_free(&arena);
    }
}

Test(reply_text, no_part_of_a_stop_string_is_sent) {
    expect_text("Wed Thu Fri Sat", "u Fri", "#", "Wed Th", true);
    expect_text("aaaabaab", "aab", "#", "aa", true);
    expect_text("abababc!", "ababc", "#", "ab", true);
}

Test(reply_text, text_that_only_began_a_stop_string_is_released) {
    expect_text("Thu Fry Thu F", "u Fri", "#", "Thu Fry Thu F", false);
}

Test(reply_text, the_stop_string_that_ends_first_wins_and_then_the_longest) {
    expect_text("xabcd", "abcd", "bc", "xa", true);
    expect_text("xabcd", "bc", "abc", "x", true);
}

Test(reply_text, characters_are_sent_whole_and_dead_bytes_are_replaced) {
    expect_text("é😀è", "è", "#", "é😀", true);
    expect_text("a\xff\xf0\x9f"
                "b\xe2\x82",
                "#", "##", "a" UTF8_REPLACEMENT UTF8_REPLACEMENT "b" UTF8_REPLACEMENT, false);
}
