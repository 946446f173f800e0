/* The expected strings are what Python gives. */
#include "base/utf8.h"
#include "base/util.h"

#include <criterion/criterion.h>
#include <string.h>

#define R UTF8_REPLACEMENT

Test(utf8, every_code_point_survives_a_round_trip) {
    struct buf text = {0};
    int n_wrong = 0;
    for (uint32_t code = 0; code <= 0x10ffff; code += code == 0xd7ff ? 0x801 : 1) {
        buf_truncate(&text, 0);
        utf8_add(&text, code);
        uint32_t read;
        n_wrong += utf8_decode(text.data, text.n_bytes, &read) != (int)text.n_bytes || read != code;
        n_wrong += text.n_bytes > 1 && utf8_decode(text.data, text.n_bytes - 1, &read) != 0;
    }
    cr_expect_eq(n_wrong, 0);
    buf_free(&text);
}

Test(utf8, dead_bytes_are_replaced_run_by_run) {
    static const char *const cases[][2] = {
        {"\xc0\xaf", R R},        {"\xed\xa0\x80", R R R}, {"\xf4\x90\x80\x80", R R R R},
        {"\xf0\x9f\x98-", R "-"}, {"é\xe2\x82", "é" R},    {"\xe0\x9f\xbf", R R R},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf out = {0};
        utf8_repair(&out, cases[i][0], strlen(cases[i][0]), true);
        cr_expect_str_eq(out.data, cases[i][1]);
        buf_free(&out);
    }
}
