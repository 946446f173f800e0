/* The two formats that have a list of calls between their tags. */
#include "base/util.h"
#include "tests/support/reading.h"

#include <criterion/criterion.h>
#include <string.h>

#define NEMOTRON(calls) "<TOOLCALL>[" calls "]</TOOLCALL>"
#define F(arguments) "{'name': 'f', 'arguments': {" arguments "}}"
#define START "<|tool_call_start|>"
#define END "<|tool_call_end|>"
#define PYTHON(calls) START "[" calls "]" END

static void set_up(void) {
    reading_set_up();
    reading_options.format = TOOL_FORMAT_PYTHON;
}

TestSuite(reader_lists, .init = set_up, .fini = reading_tear_down);

#define EXPECT_VALUE(value, json) expect(PYTHON("f(s=" value ")"), "[C]f[=]{'s': " json "} #1")

Test(reader_lists, each_item_is_a_call_and_text_may_stand_on_both_sides) {
    expect("<think>a</think>b " PYTHON("f(i=1, s=`c`), g()") "d" PYTHON("other()") "\n",
           "[R]a[A]b[C]f[=]{'i': 1, 's': 'c'}[C]g[=]{}[A]d[C]other[=]{} #3");
    expect_text("[g()] <tool_call>" NEMOTRON(F("")));
    reading_options.format = TOOL_FORMAT_NEMOTRON;
    expect("b\n" NEMOTRON(F("'s': ']</TOOLCALL>'") ", {'name': 'g'}") "\n",
           "[A]b[C]f[=]{'s': ']</TOOLCALL>'}[C]g[=]{} #2");
    expect_text(F("") PYTHON("g()"));
}

Test(reader_lists, slips_in_the_marks_of_a_list_are_forgiven) {
    expect(START "g(), g()" END, "[C]g[=]{}[C]g[=]{} #2");
    expect(START " [\n  g(),\n]\n" END, "[C]g[=]{} #1");
    expect(START "[g()]" PYTHON("g()"), "[C]g[=]{}[C]g[=]{} #2");
    expect(START "[g()] so", "[C]g[=]{}[A] so #1");
    expect(START "[g()]<|tool_c", "[C]g[=]{} #1");
    reading_options.format = TOOL_FORMAT_NEMOTRON;
    expect("<TOOLCALL>" F("") "</TOOLCALL>", "[C]f[=]{} #1");
    expect(NEMOTRON("{'name': 'f', 'arguments': {}, {'name': 'g', 'arguments': {}"),
           "[C]f[=]{}[C]g[=]{} #2");
}

Test(reader_lists, escapes_that_python_would_refuse_stand_for_themselves) {
    EXPECT_VALUE("`C:\\Users\\x4`", "'C:\\\\Users\\\\x4'");
    EXPECT_VALUE("`\\U00110000\\N{DASH}`", "'\\\\U00110000\\\\N{DASH}'");
    EXPECT_VALUE("`a\nb\\/`", "'a\\nb\\\\/'");
    EXPECT_VALUE("'\\/'", "'/'");
}

Test(reader_lists, a_quote_ends_a_string_only_if_the_call_goes_on_after_it) {
    EXPECT_VALUE("`it`s`", "'it`s'");
    EXPECT_VALUE("``a``", "'`a`'");
    EXPECT_VALUE("`p(`a`, end=``), q(`b`)]`", "'p(`a`, end=``), q(`b`)]'");
    expect(PYTHON("f(s=`a`b`, i=1), f(s=`c`d` ,), g()"),
           "[C]f[=]{'s': 'a`b', 'i': 1}[C]f[=]{'s': 'c`d'}[C]g[=]{} #3");
    expect(START "[f(s=`a`b`)]", "[C]f[=]{'s': 'a`b'} #1");
    expect(START "[f(s=`p(`a`)", "[C]f[=]{'s': 'p(`a`)");
}

Test(reader_lists, strings_that_python_would_join_are_not_taken_for_one_with_quotes) {
    expect(PYTHON("f(s=`a`\n`b`)"), "[C]f[=]{'s': 'a'[A]" PYTHON("f(s=`a`\n`b`)"));
    expect(PYTHON("f(s=`a` + `b`)"), "[C]f[=]{'s': 'a'[A]" PYTHON("f(s=`a` + `b`)"));
    EXPECT_VALUE("`echo `a` `b``", "'echo `a` `b`'");
}

Test(reader_lists, strings_are_streamed_as_they_come) {
    expect_so_far(START "[f(i=1, s=`ab", "[C]f[=]{'i': 1, 's': 'ab");
    expect_so_far(START "[g(), f(list=[`a", "[C]g[=]{}[C]f[=]{'list': ['a");
    expect_so_far(START "[f(i=1", "");
    reading_options.format = TOOL_FORMAT_NEMOTRON;
    expect_so_far("<TOOLCALL>[{'name': 'f', 'arguments': {'s': 'ab", "[C]f[=]{'s': 'ab");
}

Test(reader_lists, what_is_no_call_comes_back_as_text) {
    static const char *const lists[] = {
        PYTHON(""),           PYTHON("f(1)"),       PYTHON("f(i=x)"),      PYTHON("f(i=1 2)"),
        PYTHON("f(i=(1))"),   PYTHON("f(i=[1,,])"), PYTHON("f(i=[1))"),    PYTHON("f(i={1: 2})"),
        PYTHON("f(i=1+1)"),   PYTHON("f(i=)"),      PYTHON("f(=1)"),       PYTHON("f(,)"),
        PYTHON("see f(i=1)"), PYTHON(F("")),        "a " START " b <|tool"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) expect_text(lists[i]);
    expect(PYTHON("g(), f(1), g()"), "[C]g[=]{}[A] f(1), g()]" END " #1");
    expect(PYTHON("f(s=`a`, 1)"), "[C]f[=]{'s': 'a'[A]" PYTHON("f(s=`a`, 1)"));
    reading_options.format = TOOL_FORMAT_NEMOTRON;
    expect_text(NEMOTRON("{'name': 'f', 'arguments': 'tool_args1'}"));
    expect(NEMOTRON(F("") " oops"), "[C]f[=]{}[A] oops]</TOOLCALL> #1");
}

Test(reader_lists, a_call_that_breaks_off_keeps_its_text) {
    expect(START "[g(), f(s=`a\\x4", "[C]g[=]{}[C]f[=]{'s': 'a\\\\x4 #1");
    expect(START "[f(s='''a''", "[C]f[=]{'s': 'a\\'\\'");
    expect(START "[f(s=`a`, li", "[C]f[=]{'s': 'a', 'li'");
    expect(START "[g(), f(i=1", "[C]g[=]{}[A] f(i=1 #1");
}

Test(reader_lists, only_complete_calls_of_known_tools_leave_the_reasoning) {
    reading_options.thinking.phase = THINKING_REASONING;
    expect("a" PYTHON("g(), f(s=`b`)") "</think>c", "[R]a[C]g[=]{}[C]f[=]{'s': 'b'}[A]c #2");
    expect(PYTHON("example()") "</think>c", "[R]" PYTHON("example()") "[A]c");
    expect(START "[f(s=`a</think>c", "[R]" START "[f(s=`a[A]c");
}

Test(reader_lists, limits_apply_to_each_call_of_a_list) {
    reading_options.max_call_repeats = 1;
    expect(PYTHON("g(), f(), g(), f()"), "[C]g[=]{}[C]f[=]{}[C]g[=]{} #3 tool_call_repeats");
    reading_options.single_call = true;
    expect(PYTHON("g(), f()") "more", "[C]g[=]{} #1 end_token");
}

Test(reader_lists, damaged_replies_read_the_same_in_any_pieces) {
    stop_string = "b\n";
    int n_calls = 0;
    for (uint64_t seed = 0; seed < 600; seed++) {
        reading_options.format = TOOL_FORMAT_PYTHON;
        n_calls +=
            read_damaged("<think>a" PYTHON("g()") "</think>é " PYTHON(
                             "f(list=[(1,), {'a': None}], s=`\\x41`😀`), f(s='''a'''), g()") "b\n",
                         seed);
        reading_options.format = TOOL_FORMAT_NEMOTRON;
        n_calls += read_damaged(NEMOTRON(F("'i': [-1.5e3], 's': '\\n😀'") ", " F("")) "b", seed);
    }
    cr_expect_gt(n_calls, 600);
}

Test(reader_lists, long_and_deep_text_that_is_no_call_comes_back_whole) {
    static const char *const units[] = {"[", "(", " ", "'a", "'a' ", "'a'b'), x", START};
    reading_options.thinking.phase = THINKING_REASONING;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        struct buf text = requoted(START "[f(s=");
        while (text.n_bytes < 100000) buf_add_string(&text, units[i]);
        struct reading r;
        open_reading(&r);
        buf_add_char(&text, '.');
        cr_expect(strcmp(read_all(&r, &text, 0, 3) + strlen("[R]"), text.data) == 0, "%zu", i);
        close_reading(&r);
        buf_free(&text);
    }
}
