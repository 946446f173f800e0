/* The expected strings are what Python gives. */
#include "base/json.h"
#include "base/json_tally.h"
#include "base/utf8.h"
#include "base/util.h"

#include <criterion/criterion.h>
#include <string.h>

#define R UTF8_REPLACEMENT

Test(json, what_clients_really_send_is_read_and_written_back) {
    static const char *const cases[][2] = {
        {"[0.1, 3.0, 1e-7, 1e16, 123456.789e3, -0.0, 0.0001]",
         "[0.1,3.0,1e-07,1e+16,123456789.0,-0.0,0.0001]"},
        {"[5e-324, 1e23, 0.30000000000000004, 100.0, 2.5e-300, 0.1234567890123456, 1e15]",
         "[5e-324,1e+23,0.30000000000000004,100.0,2.5e-300,0.1234567890123456,1000000000000000.0]"},
        {"{\"z\": 9007199254740993, \"a\": 18446744073709551615}",
         "{\"z\":9007199254740993,\"a\":1.8446744073709552e+19}"},
        {"[\"a\\ud83c\", \"\\ud83d\\ude00\", \"\\\\ud83c\", \"\\udc00\xff\"]",
         "[\"a" R "\",\"😀\",\"\\\\ud83c\",\"" R R "\"]"},
        {"{\"k\\u0000\": \"v\\u0000\\n\\u001f\\\"\"}", "{\"k" R "\":\"v\\u0000\\n\\u001f\\\"\"}"},
        {"\xef\xbb\xbf[NaN, -Infinity, \"NaN\"]", "[null,-1.7976931348623157e+308,\"NaN\"]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct pawl_error err;
        struct buf out = {0};
        json_t *value = json_parse(cases[i][0], strlen(cases[i][0]), &err);
        cr_assert(value, "%s", err.message);
        json_write(&out, value);
        cr_expect_str_eq(out.data, cases[i][1]);
        json_decref(value);
        buf_free(&out);
    }
}

Test(json, a_text_cut_anywhere_is_refused_with_its_line) {
    const char *text = "{\n\"a\\ud83c\\\\\": [1e5, \"\\ud83d\\ude00\"]}";
    for (size_t n = 0; n < strlen(text); n++) {
        struct pawl_error err;
        cr_assert_null(json_parse(text, n, &err));
        cr_expect(strstr(err.message, n < 2 ? "line 1" : "line 2"), "%s", err.message);
    }
}

Test(json, a_tally_counts_values_and_keys_but_nothing_within_a_string) {
    static const struct {
        const char *text;
        size_t n_values, n_containers;
    } cases[] = {
        {" -1.5e3 ", 1, 0},
        {"[[], {}, [ ]]", 4, 4},
        {"{\"a\": [true, null], \"b\": \"\"}", 7, 2},
        {"[\"[{,:\\\"[\\\\\", 1]", 3, 1},
        {"[\"cut\\", 2, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct json_tally t = {0};
        json_tally_add(&t, cases[i].text, strlen(cases[i].text));
        cr_expect_eq(t.n_values, cases[i].n_values, "%s", cases[i].text);
        cr_expect_eq(t.n_containers, cases[i].n_containers, "%s", cases[i].text);
    }
}
