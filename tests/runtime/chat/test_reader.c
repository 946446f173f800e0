/* Reasoning, and the formats that have one call between two tags, or no tags. */
#include "base/utf8.h"
#include "base/util.h"
#include "tests/support/reading.h"

#include <criterion/criterion.h>
#include <string.h>

#define XML(name, parameters)                                                                      \
    "<tool_call>\n<function=" name ">\n" parameters "</function>\n</tool_call>"
#define P(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define HERMES(object) "<tool_call>\n" object "\n</tool_call>"

TestSuite(reader, .init = reading_set_up, .fini = reading_tear_down);

#define EXPECT_VALUE(key, value, json)                                                             \
    expect(XML("f", P(key, value)), "[C]f[=]{'" key "':" json "} #1")

Test(reader, plain_text_is_all_answer) {
    reading_options = (struct reader_options){0};
    expect_text("\n<think>\na\n</think>\n\n" XML("g", "") "\n");
    expect_so_far("a \n<", "[A]a \n<");
}

Test(reader, characters_are_sent_whole_and_dead_bytes_are_replaced) {
    expect("a\xff\xf0\x9f"
           "é😀\xe2\x82",
           "[A]a" UTF8_REPLACEMENT UTF8_REPLACEMENT "é😀" UTF8_REPLACEMENT);
    expect("<think>😀\xe2\x82</think>\xac", "[R]😀" UTF8_REPLACEMENT "[A]" UTF8_REPLACEMENT);
    EXPECT_VALUE("s", "😀\xff", "'😀" UTF8_REPLACEMENT "'");
    stop_string = "è";
    expect("é😀è", "[A]é😀 stop_string");
}

Test(reader, reasoning_is_opened_by_the_prompt_or_at_the_start_of_the_reply) {
    expect("\n<think>\na < b\n\nc\n</think>\n\n  d\n", "[R]a < b\n\nc[A]  d\n");
    expect("<think>\n\n</think>\n\nd", "[A]d");
    expect("<think>a</th</think>b</think>", "[R]a</th[A]b</think>");
    expect_text("a <think>b</think>");
    expect_text(" <thin");
    expect_text("\n\n");
    reading_options.thinking.phase = THINKING_REASONING;
    expect("a <think>\n</think>\n\nb", "[R]a <think>[A]b");
    expect("cut at </thi", "[R]cut at </thi");
    reading_options.tools = NULL;
    expect("a\n</think>\n\n  b\n", "[R]a[A]  b\n");
}

Test(reader, stop_strings_apply_to_the_answer_alone) {
    stop_string = "=";
    expect("<think>1=1</think>" XML("f", P("s", "=")) "2=2" XML("g", ""),
           "[R]1=1[C]f[=]{'s':'='}[A]2 #1 stop_string");
    stop_string = "\n\n";
    expect("<think>\na\n\nb\n</think>\n\nc\n\nd", "[R]a\n\nb[A]c stop_string");
    stop_string = "ab";
    expect("a" XML("g", "") "b", "[A]a[C]g[=]{}[A]b #1");
}

Test(reader, the_whitespace_around_calls_is_dropped) {
    expect("So.\n\n" XML("g", "") "\n" XML("f", P("i", "1") P("s", "a")) "\n",
           "[A]So.[C]g[=]{}[C]f[=]{'i':1,'s':'a'} #2");
    expect("a\n" XML("g", "") "\nb\n", "[A]a[C]g[=]{}[A]\nb\n #1");
}

Test(reader, a_value_is_kept_byte_for_byte) {
    EXPECT_VALUE("s", "  a\\'\tb</parameter>\n", "'  a\\\\\\'\\tb</parameter>\\n'");
    EXPECT_VALUE("s", "\n\n", "'\\n\\n'");
    EXPECT_VALUE("s", "", "''");
    EXPECT_VALUE("s", "</parameter>\na\n</parameter>", "'</parameter>\\na\\n</parameter>'");
    EXPECT_VALUE("s", "</function>\n</tool_call>\x01", "'</function>\\n</tool_call>\\u0001'");
    EXPECT_VALUE("i", "18446744073709551616", "18446744073709551616");
}

Test(reader, values_are_typed_by_the_schema) {
    EXPECT_VALUE("s", "007", "'007'");
    EXPECT_VALUE("s", "null", "'null'");
    EXPECT_VALUE("s", "'a'", "'\\'a\\''");
    EXPECT_VALUE("s", "[1]", "'[1]'");
    EXPECT_VALUE("code", "1", "'1'");
    EXPECT_VALUE("code", "2", "2");
    EXPECT_VALUE("id", "12", "'12'");
    EXPECT_VALUE("i", "-12", "-12");
    EXPECT_VALUE("b", "True", "true");
    EXPECT_VALUE("b", "false", "false");
    EXPECT_VALUE("list", "[1.5e-3, 'a', False]", "[1.5e-3, 'a', false]");
    EXPECT_VALUE("list", "None", "null");
    EXPECT_VALUE("ref", "{'a': {}}", "{'a': {}}");
    EXPECT_VALUE("maybe", "null", "null");
    EXPECT_VALUE("maybe", "None of it", "'None of it'");
    EXPECT_VALUE("maybe", "null\n", "'null\\n'");
    EXPECT_VALUE("maybe", "12", "'12'");
    EXPECT_VALUE("either", "12", "12");
    EXPECT_VALUE("either", "1.5", "'1.5'");
    EXPECT_VALUE("loop", "1", "1");
    EXPECT_VALUE("unlisted", "[true]", "[true]");
}

Test(reader, a_value_that_does_not_parse_is_a_string) {
    EXPECT_VALUE("i", "007", "'007'");
    EXPECT_VALUE("i", "1.", "'1.'");
    EXPECT_VALUE("i", "", "''");
    EXPECT_VALUE("b", "Truly", "'Truly'");
    EXPECT_VALUE("list", "[1,]", "'[1,]'");
    EXPECT_VALUE("list", "[1", "'[1'");
    EXPECT_VALUE("ref", "{`a`: 1}", "'{`a`: 1}'");
}

Test(reader, slips_in_the_marks_of_a_call_are_forgiven) {
    expect(
        "<tool_call><function=f><parameter=i>1</parameter><parameter=s>\n</parameter></tool_call>",
        "[C]f[=]{'i':1,'s':''} #1");
    expect("<tool_call>\n<function=other>\n</function>\n" XML("g", ""),
           "[C]other[=]{}[C]g[=]{} #2");
    expect("<tool_call>\n<function=g>\n</function>\n</tool", "[C]g[=]{} #1");
    reading_options.format = TOOL_FORMAT_HERMES;
    expect(HERMES("{'name': 'f', 'arguments': {'s': 'a\nb\\d\\u12', 'b': None}"),
           "[C]f[=]{'s': 'a\\nb\\\\d\\\\u12', 'b': null} #1");
    expect(HERMES("{'name': 'g'}"), "[C]g[=]{} #1");
}

Test(reader, strings_are_streamed_as_they_come) {
    expect_so_far("<tool_call>\n<function=f>\n" P("i", "1") "<parameter=s>\nab\n</para",
                  "[C]f[=]{'i':1,'s':'ab");
    expect_so_far("<tool_call>\n<function=f>\n<parameter=maybe>\nNot", "[C]f[=]{'maybe':'Not");
    reading_options.format = TOOL_FORMAT_HERMES;
    expect_so_far("<tool_call>\n{'name': 'f', 'arguments': {'s': 'ab", "[C]f[=]{'s': 'ab");
    reading_options.format = TOOL_FORMAT_LLAMA3;
    expect_so_far("{'name': 'f', 'parameters': {'s': 'ab", "[C]f[=]{'s': 'ab");
    expect_so_far("{'town': 'ab", "[A]{'town': 'ab");
}

Test(reader, calls_in_json_keep_their_arguments_as_written) {
    reading_options.format = TOOL_FORMAT_HERMES;
#define NAME_FIRST HERMES("{'name': 'f', 'arguments': {'s': '</tool_call>\\u00e9\\'', 'i': [0]}}")
#define NAME_LAST HERMES("{'arguments':{'s':'}'},'name':'g'}")
    expect("So.\n" NAME_FIRST "\n" NAME_LAST,
           "[A]So.[C]f[=]{'s': '</tool_call>\\u00e9\\'', 'i': [0]}[C]g[=]{'s':'}'} #2");
    reading_options.format = TOOL_FORMAT_LLAMA3;
    expect("{'name': 'f', 'parameters': {'i': 1}}\n{'type': 'function', 'name': 'g', "
           "'parameters': {}}",
           "[C]f[=]{'i': 1}[C]g[=]{} #2");
}

Test(reader, json_without_tags_is_a_call_only_at_the_start_and_of_a_known_tool) {
    reading_options.format = TOOL_FORMAT_LLAMA3;
    expect_text("{'name': 'Bob', 'parameters': {}}");
    expect_text(" {'name': 'f'}");
    expect_text("Write {'name': 'f', 'parameters': {}}");
    expect_text("{<tool_call>");
}

Test(reader, malformed_calls_come_back_as_text) {
    expect_text("Use <tool_call> tags. <tool_c");
    expect_text("a\n<tool_call>\n<function=>\n</function>\n</tool_call>");
    expect_text(XML("f", "junk\n"));
    expect_text("<tool_call>\n<function=f>\n<parameter=i>\n1");
    expect("<tool_call> " XML("g", ""), "[A]<tool_call>[C]g[=]{} #1");
    reading_options.format = TOOL_FORMAT_HERMES;
    expect_text(HERMES("{'name': 'f', 'arguments': {'i': oops}}"));
    expect_text(HERMES("{'name': 'f', 'arguments': '{}'}"));
    expect_text(HERMES("{'arguments': {'s': 'a'}}"));
}

Test(reader, a_call_that_was_begun_stays_incomplete_if_it_breaks_off) {
    expect("<tool_call>\n<function=f>\n<parameter=s>\na\n</par", "[C]f[=]{'s':'a\\n</par");
    expect("<tool_call>\n<function=f>\n" P("s", "a"), "[C]f[=]{'s':'a'");
    reading_options.format = TOOL_FORMAT_HERMES;
#define BROKEN HERMES("{'name': 'f', 'arguments': {'s': 'a' oops}}")
    expect(BROKEN, "[C]f[=]{'s': 'a' [A]" BROKEN);
}

Test(reader, only_a_complete_call_leaves_the_reasoning) {
    reading_options.thinking.phase = THINKING_REASONING;
    expect("So:\n" XML("f", P("s", "a")), "[R]So:[C]f[=]{'s':'a'} #1");
    expect("a\n" XML("g", "") "\nb\n</think>\n\nc", "[R]a[C]g[=]{}[R]\nb[A]c #1");
    expect("I write <tool_call> later.\n</think>\n\nc", "[R]I write <tool_call> later.[A]c");
    expect(XML("example", "") "</think>c", "[R]" XML("example", "") "[A]c");
#define BEGUN "<tool_call>\n<function=f>\n<parameter=s>\nsay"
    expect(BEGUN "\n</think>\n\n" XML("g", ""), "[R]" BEGUN "[C]g[=]{} #1");
    reading_options.call_must_follow = true;
    expect(XML("f", "") "</think>" XML("g", ""), "[R]" XML("f", "") "[C]g[=]{} #1");
}

Test(reader, without_tools_nothing_is_a_call) {
    reading_options.tools = NULL;
    expect_text("a\n" XML("g", "") "\n");
}

Test(reader, tags_in_an_answer_of_json_are_data) {
    reading_options.answer_is_json = true;
    expect_text("{'a': '<think><tool_call><function=g></function></tool_call>'}");
    expect("\n" XML("g", ""), "[C]g[=]{} #1");
}

Test(reader, a_single_call_ends_the_reply) {
    reading_options.single_call = true;
    expect(XML("g", "") "\n" XML("f", "") "more", "[C]g[=]{} #1 end_token");
}

Test(reader, one_call_too_many_of_the_same_ends_the_reply) {
    reading_options.max_call_repeats = 2;
#define ONE XML("f", P("i", "1"))
#define SHOWN "[C]f[=]{'i':1}"
    expect(ONE XML("f", P("i", "2")) ONE, SHOWN "[C]f[=]{'i':2}" SHOWN " #3");
    expect(ONE XML("g", "") ONE ONE ONE, SHOWN "[C]g[=]{}" SHOWN SHOWN " #4 tool_call_repeats");
}

Test(reader, a_call_may_have_as_many_tokens_as_the_limit) {
    static const char *const tokens[] = {"Hi", "<tool_call>",  "<function=f><parameter=s>",
                                         "ab", "</parameter>", "</function></tool_call>"};
    for (int most = 4; most <= 5; most++) {
        reading_options.max_call_tokens = most;
        struct reading r;
        open_reading(&r);
        for (size_t i = 0; i < COUNT_OF(tokens); i++) give(&r, tokens[i], strlen(tokens[i]));
        cr_expect_eq(r.reader.stop, most == 4 ? PAWL_STOP_CALL_LENGTH : 0);
        cr_expect_eq(r.reader.n_calls, most == 5);
        close_reading(&r);
    }
}

Test(reader, damaged_replies_read_the_same_in_any_pieces) {
    static const char *const replies[] = {
        [TOOL_FORMAT_XML] = "<think>a" XML("g", "") "\n</think>\n\né " XML(
            "f", P("list", "[1, {'a': None}]") P("s", "a\n😀") P("maybe", "null")) "\nb",
        [TOOL_FORMAT_HERMES] = "<think>a</think>" HERMES(
            "{'name': 'f', 'arguments': {'i': [-1.5e3, true], 's': '\\n😀'}}")
            HERMES("{'name':'g'}"),
        [TOOL_FORMAT_LLAMA3] =
            "{'name': 'f', 'parameters': {'i': [0, {}], 's': 'é'}} {'name': 'g'"};
    stop_string = "b\n";
    int n_calls = 0;
    for (uint64_t seed = 0; seed < 900; seed++) {
        reading_options.format = TOOL_FORMAT_XML + seed % 3;
        n_calls += read_damaged(replies[reading_options.format], seed);
    }
    cr_expect_gt(n_calls, 300);
}

Test(reader, long_and_deep_text_that_is_no_call_comes_back_whole) {
    static const char *const units[] = {"<tool_call><function=f><parameter=s>\n", " ", "<", "[",
                                        "\n</parameter>"};
    reading_options.thinking.phase = THINKING_REASONING;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        struct buf text = requoted("<tool_call><function=f><parameter=list>\n");
        while (text.n_bytes < 200000) buf_add_string(&text, units[i]);
        struct reading r;
        open_reading(&r);
        buf_add_char(&text, '.');
        cr_expect(strcmp(read_all(&r, &text, 0, 3) + strlen("[R]"), text.data) == 0);
        close_reading(&r);
        buf_free(&text);
    }
}
