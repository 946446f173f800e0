#include "base/util.h"
#include "loader/tokenizer/tokenizer.h"
#include "tests/support/scratch.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <string.h>

/* JSON is written here with ' for ". */
static const char base_file[] =
    "{'added_tokens': [{'id': 11, 'content': '<e>', 'special': true},"
    "                  {'id': 12, 'content': '<e>>', 'special': true},"
    "                  {'id': 14, 'content': '<b>', 'normalized': false}],"
    " 'normalizer': {'type': 'NFC'},"
    " 'pre_tokenizer': {'type': 'ByteLevel', 'use_regex': false},"
    " 'model': {'type': 'BPE',"
    "  'vocab': {'a': 0, 'e': 1, '<': 2, '>': 3, 'Ġ': 4, 'Ā': 5, 'ï': 6, '¿': 7, '½': 8,"
    "            'aa': 9, '<e': 10, '<e>': 11},"
    "  'merges': ['a a', ['<', 'e'], '<e >']}}";

/* Llama 2's form. */
static const char pieces_file[] =
    "{'added_tokens': [{'id': 0, 'content': '<u>', 'special': true},"
    "                  {'id': 1, 'content': '<e>', 'special': true}],"
    " 'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '▁'},"
    "                {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]},"
    " 'model': {'type': 'BPE', 'unk_token': '<u>', 'fuse_unk': true, 'byte_fallback': true,"
    "  'vocab': {'<u>': 0, '<e>': 1, '<0x3C>': 2, '<0x3E>': 3, '<0x61>': 4, '▁': 5, 'a': 6, 'e': 7,"
    "            'é': 8, 'aa': 9, '▁a': 10, 'éé': 11, '▁▁': 12},"
    "  'merges': ['a a', '▁ a', 'é é', '▁ ▁']}}";

#define METASPACE "{'type': 'Metaspace', 'replacement': '▁'"

#define SPLIT_ON(regex)                                                                            \
    "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Split', 'pattern': "       \
    "{'Regex': '" regex                                                                            \
    "'}, 'behavior': 'Isolated'}, {'type': 'ByteLevel', 'use_regex': false}]}}"

static const char *folder;
static struct pawl_error err;
static struct tokenizer *tokenizer;
static struct buf text;

static void set_up(void) {
    scratch_create();
    folder = scratch_path("");
}

static void tear_down(void) {
    tokenizer_destroy(tokenizer);
    buf_free(&text);
    scratch_destroy();
}

TestSuite(tokenizer, .init = set_up, .fini = tear_down);

static const char *with_double_quotes(const char *json) {
    buf_truncate(&text, 0);
    for (; *json; json++) buf_add_char(&text, *json == '\'' ? '"' : *json);
    return buf_text(&text);
}

static bool load_text(const char *contents, size_t n_bytes) {
    scratch_write("tokenizer.json", contents, n_bytes);
    tokenizer_destroy(tokenizer);
    tokenizer = tokenizer_create(&(struct checkpoint){.path = folder}, &err);
    return tokenizer != NULL;
}

/* Loads the base file with the members of `changes` laid over it. */
static bool load(const char *changes) {
    json_t *file = json_loads(with_double_quotes(base_file), 0, NULL);
    json_t *patch = json_loads(with_double_quotes(changes), 0, NULL);
    cr_assert_eq(json_object_update_recursive(file, patch), 0, "%s", changes);
    buf_truncate(&text, 0);
    json_write(&text, file);
    json_decref(file);
    json_decref(patch);
    return load_text(text.data, text.n_bytes);
}

static void load_pieces(void) {
    with_double_quotes(pieces_file);
    cr_assert(load_text(text.data, text.n_bytes), "%s", err.message);
}

static void expect_ids(struct tokenizer_input in, const char *expected) {
    struct token_list list = {0};
    struct buf ids = {0};
    cr_assert(tokenizer_encode(tokenizer, &list, &in, &err), "%s", err.message);
    for (size_t i = 0; i < list.n_ids; i++) buf_printf(&ids, i ? " %d" : "%d", list.ids[i]);
    cr_expect_str_eq(buf_text(&ids), expected);
    mem_free(list.ids);
    buf_free(&ids);
}

#define TEXT(literal) .text = (literal), .n_bytes = sizeof(literal) - 1
#define EXPECT_IDS(expected, ...) expect_ids((struct tokenizer_input){__VA_ARGS__}, expected)

/* `text` becomes `piece` over and over, to a megabyte. */
static struct tokenizer_input megabyte_of(const char *piece) {
    buf_truncate(&text, 0);
    while (text.n_bytes < 1 << 20) buf_add_string(&text, piece);
    return (struct tokenizer_input){.text = text.data, .n_bytes = text.n_bytes};
}

static size_t count_tokens(struct tokenizer_input in) {
    struct token_list list = {0};
    const bool ok = tokenizer_encode(tokenizer, &list, &in, &err);
    mem_free(list.ids);
    return ok ? list.n_ids : SIZE_MAX;
}

Test(tokenizer, added_tokens_match_leftmost_then_longest) {
    cr_assert(load("{}"));
    EXPECT_IDS("2 12 3 9 14 11", TEXT("<<e>>>aa<b><e>"));
}

Test(tokenizer, a_control_token_that_overlaps_plain_text_stays_text) {
    cr_assert(load("{}"));
    for (size_t at = 3; at < 6; at++)
        EXPECT_IDS("11 10 3 11", TEXT("<e><e><e>"), .plain = &(struct text_span){at, 1},
                   .n_plain = 1);
}

Test(tokenizer, plain_text_is_not_made_a_control_token_by_the_vocabulary) {
    cr_assert(load("{'model': {'ignore_merges': true}}"));
    EXPECT_IDS("10 3", TEXT("<e>"), .plain = &(struct text_span){0, 3}, .n_plain = 1);
}

Test(tokenizer, plain_spans_hide_nothing_else) {
    cr_assert(load("{}"));
    const struct text_span plain[] = {{1, 0}, {3, 5}};

    EXPECT_IDS("11 3 14 9", TEXT("<e>><b>aa"), .plain = plain, .n_plain = 2);
}

Test(tokenizer, normalising_cannot_make_a_control_token) {
    cr_assert(load("{'added_tokens': [{'id': 12, 'content': 'aKa', 'special': true, "
                   "'normalized': true}], 'model': {'vocab': {'K': 13}}}"));
    EXPECT_IDS("12 0 13 0", TEXT("aKaa\u212aa"));
}

Test(tokenizer, invalid_bytes_read_as_the_replacement_character) {
    cr_assert(load("{}"));
    EXPECT_IDS("6 7 8 5 6 7 8 11 6 7 8", TEXT("\xff\0\xe2\x82<e>\xf0\x9f"));
}

Test(tokenizer, find_control_passes_over_other_added_tokens) {
    cr_assert(load("{}"));
    struct text_span where;

    cr_expect_eq(tokenizer_find_control(tokenizer, "<b><e", 5, &where), -1);
    cr_assert_eq(tokenizer_find_control(tokenizer, "<b><e>><e>", 10, &where), 12);
    cr_expect(where.start == 3 && where.n_bytes == 4);
}

Test(tokenizer, an_id_with_no_token_has_no_bytes) {
    cr_assert(load("{}"));
    cr_expect_eq(tokenizer_size(tokenizer), 15);
    const int32_t ids[] = {-1, 13, 15, INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        size_t n_bytes = 1;
        cr_expect_not_null(tokenizer_bytes(tokenizer, ids[i], &n_bytes));
        cr_expect_eq(n_bytes, 0);
        cr_expect_not(tokenizer_is_control(tokenizer, ids[i]));
    }
}

Test(tokenizer, the_config_adds_tokens_and_overrides_their_flags) {
    with_double_quotes("{'added_tokens_decoder': {'14': {'content': '<b>', 'special': true},"
                       "                          '20': {'content': '<a>'}}}");
    scratch_write("tokenizer_config.json", text.data, text.n_bytes);

    cr_assert(load("{}"));

    EXPECT_IDS("20 14", TEXT("<a><b>"));
    cr_expect(tokenizer_is_control(tokenizer, 14));
    cr_expect_not(tokenizer_is_control(tokenizer, 20));
}

Test(tokenizer, escapes_in_the_vocabulary_are_decoded) {
    with_double_quotes("{'pre_tokenizer': {'type': 'ByteLevel'}, 'model': {'merges': [], "
                       "'vocab': {'\\ud83e\\udd99\\t\\/\\\\\\'': 0}}}");
    cr_assert(load_text(text.data, text.n_bytes), "%s", err.message);

    size_t n_bytes;
    const char *bytes = tokenizer_bytes(tokenizer, 0, &n_bytes);
    cr_assert_eq(n_bytes, 8);
    cr_expect_arr_eq(bytes, "🦙\t/\\\"", 8);
}

/* Any step that was quadratic would take hours over these. */
Test(tokenizer, a_megabyte_of_one_thing_encodes) {
    cr_assert(load(SPLIT_ON("\\\\p{L}+|\\\\s*[\\\\r\\\\n]+|\\\\s+(?!\\\\S)|\\\\s+")));

    cr_expect_eq(count_tokens(megabyte_of("a")), 1 << 19);
    cr_expect_eq(count_tokens(megabyte_of(" ")), 1 << 20);
    cr_expect_eq(count_tokens(megabyte_of("<e")), 1 << 20, "the pattern cuts before each e");
    cr_expect_eq(count_tokens(megabyte_of("\u0301\u0323")), 0, "their bytes have no tokens");
}

Test(tokenizer, a_megabyte_of_one_piece_encodes) {
    load_pieces();

    cr_expect_eq(count_tokens(megabyte_of("a")), 1 + (1 << 19));
    cr_expect_eq(count_tokens(megabyte_of("é")), 1 + (1 << 18));
    cr_expect_eq(count_tokens(megabyte_of(" ")), 1 + (1 << 19));
    cr_expect_eq(count_tokens(megabyte_of("e<")), 1 + (1 << 20));
    cr_expect_eq(count_tokens(megabyte_of("x")), 2, "one unknown token stands for them all");
}

Test(tokenizer, a_prefix_space_follows_a_control_token_but_not_its_text) {
    load_pieces();

    EXPECT_IDS("10 1 10", TEXT("a<e>a"));
    EXPECT_IDS("10 2 7 3 6", TEXT("a<e>a"), .plain = &(struct text_span){1, 3}, .n_plain = 1);
    EXPECT_IDS("6 1 10", TEXT("a<e>a"), .continues = true);
}

Test(tokenizer, a_fallback_is_an_ordinary_token_of_one_byte) {
    load_pieces();
    size_t n_bytes;

    cr_expect_eq(*tokenizer_bytes(tokenizer, 4, &n_bytes), 'a');
    cr_expect_eq(n_bytes, 1);
    cr_expect_not(tokenizer_is_added(tokenizer, 4));
}

Test(tokenizer, a_long_repeat_of_a_group_matches) {
    cr_assert(load(SPLIT_ON("(?:a|ee)+")));
    struct tokenizer_input in = megabyte_of("a");
    in.n_bytes = 20000;

    cr_expect_eq(count_tokens(in), 10000, "%s", err.message);
}

Test(tokenizer, a_pattern_that_explodes_is_an_error) {
    cr_assert(load(SPLIT_ON("(?:a|aa)+$")));
    struct tokenizer_input in = megabyte_of("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaae");

    cr_assert_eq(count_tokens(in), SIZE_MAX);
    cr_expect_not_null(strstr(err.message, "pattern"));
}

static void *encode_often(void *n_wrong) {
    struct pawl_error own_err;
    for (int i = 0; i < 200; i++) {
        struct token_list list = {0};
        const struct tokenizer_input in = {TEXT("aa<b><e<b>aaa")};
        const int32_t expected[] = {9, 14, 10, 14, 9, 0};
        *(int *)n_wrong += !tokenizer_encode(tokenizer, &list, &in, &own_err) ||
                           list.n_ids != COUNT_OF(expected) ||
                           memcmp(list.ids, expected, sizeof expected) != 0;
        mem_free(list.ids);
    }
    return NULL;
}

Test(tokenizer, threads_share_a_tokenizer) {
    cr_assert(load(SPLIT_ON("a+")));
    pthread_t threads[4];
    int n_wrong[4] = {0};

    for (int i = 0; i < 4; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, encode_often, &n_wrong[i]), 0);
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
        cr_expect_eq(n_wrong[i], 0);
    }
}

static void expect_refusal(const char *cause) {
    cr_assert_null(tokenizer, "loaded, but expected: %s", cause);
    cr_expect_eq(err.status, PAWL_BAD_MODEL, "%s", err.message);
    cr_expect(strstr(err.message, "/tokenizer.json") && strstr(err.message, cause),
              "\"%s\" is not in: %s", cause, err.message);
}

Test(tokenizer, a_bad_or_unsupported_file_is_refused_with_the_cause) {
    static const char *const cases[][2] = {
        {"{'model': {'type': 'Unigram'}}", "\"Unigram\""},
        {"{'model': {'dropout': 0.1}}", "dropout"},
        {"{'model': {'end_of_word_suffix': '</w>'}}", "end_of_word_suffix"},
        {"{'model': {'type': 'WordPiece'}}", "\"WordPiece\""},
        {"{'pre_tokenizer': " METASPACE "}, 'model': {'unk_token': '?'}}", "unk_token \"?\""},
        {"{'pre_tokenizer': " METASPACE ", 'prepend_scheme': 'odd'}}", "prepend_scheme \"odd\""},
        {"{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Digits'}, " METASPACE
         "}]}}",
         "only as the first step"},
        {"{'normalizer': {'type': 'Prepend', 'prepend': '▁'}}", "together with"},
        {"{'normalizer': {'type': 'Prepend', 'prepend': 'a'}}", "normalizer \"Prepend\""},
        {"{'normalizer': {'type': 'Replace', 'content': '▁'}}", "normalizer \"Replace\""},
        {"{'model': {'vocab': []}}", "expected an object"},
        {"{'model': {'vocab': {'b': -1}}}", "expected a whole number"},
        {"{'model': {'vocab': {'b': 20.5}}}", "expected a comma"},
        {"{'model': {'vocab': {'b': 4000000000}}}", "token id 4000000000"},
        {"{'model': {'vocab': {'b': 1}}}", "two tokens have the id 1"},
        {"{'model': {'merges': ['aa']}}", "not a pair"},
        {"{'model': {'merges': ['a e']}}", "\"a e\" needs a token"},
        {"{'model': {'merges': [['a', 1]]}}", "expected a string"},
        {"{'added_tokens': [{'content': 'x'}]}", "has no id"},
        {"{'added_tokens': [{'id': 20}]}", "has no content"},
        {"{'added_tokens': [{'id': -2, 'content': 'x'}]}", "token id -2"},
        {"{'normalizer': {'type': 'NFKC'}}", "normalizer \"NFKC\""},
        {"{'pre_tokenizer': {'type': 'Metaspace'}}", "pre_tokenizer \"Metaspace\""},
        {"{'pre_tokenizer': {'type': 'Digits'}}", "no ByteLevel"},
        {"{'pre_tokenizer': {'type': 'Split'}}", "needs a pattern"},
        {"{'pre_tokenizer': {'type': 'Split', 'pattern': {'String': 'a'}, 'behavior': 'Odd'}}",
         "\"Odd\""},
        {"{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'ByteLevel'}, "
         "{'type': 'Digits'}]}}",
         "after ByteLevel"},
        {"{'post_processor': {'type': 'BertProcessing'}}", "\"BertProcessing\""},
        {"{'post_processor': {'type': 'TemplateProcessing', 'single': []}}", "holds the text once"},
        {"{'post_processor': {'type': 'TemplateProcessing', 'single': [{'SpecialToken': {'id': "
         "'x'}}, {'Sequence': {}}], 'special_tokens': {'x': {'ids': [13]}}}}",
         "adds token 13"},
        {SPLIT_ON("(a"), "parenthesis"},
        {SPLIT_ON("a\\\\b"), "at \"\\b\""},
        {SPLIT_ON("[a&&e]"), "at \"&&"},
        {SPLIT_ON("[a[e]]"), "at \"[e"},
        {SPLIT_ON("a{1,3}+"), "at \"{1,3}+"},
        {SPLIT_ON("(?m:.)"), "at \"(?m"},
        {SPLIT_ON("\\\\p{L"), "at \"\\p{L"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        load(cases[i][0]);
        expect_refusal(cases[i][1]);
    }
}

Test(tokenizer, a_folder_without_the_file_is_refused) {
    tokenizer = tokenizer_create(&(struct checkpoint){.path = folder}, &err);
    expect_refusal("is missing");
}

Test(tokenizer, a_folder_with_only_a_sentencepiece_model_is_told_the_cure) {
    scratch_write("tokenizer.model", "\n", 1);
    tokenizer = tokenizer_create(&(struct checkpoint){.path = folder}, &err);
    expect_refusal("does not read tokenizer.model; use a GGUF file");
    expect_refusal("copy tokenizer.json");
}

Test(tokenizer, a_file_cut_short_anywhere_is_refused) {
    with_double_quotes(base_file);
    for (size_t n_bytes = 0; n_bytes < text.n_bytes; n_bytes++) {
        load_text(text.data, n_bytes);
        expect_refusal("is the download complete?");
    }
}

static void change_each_byte(const char *file) {
    static const char damage[] = "\"\\[]{},9\xff";
    with_double_quotes(file);
    for (size_t at = 0; at < text.n_bytes; at++) {
        const char original = text.data[at];
        text.data[at] = damage[random_at(1, at) % sizeof damage];
        if (load_text(text.data, text.n_bytes))
            cr_expect_neq(count_tokens((struct tokenizer_input){TEXT("aaa <e><b>é")}), SIZE_MAX);
        else
            expect_refusal("");
        text.data[at] = original;
    }
}

Test(tokenizer, a_file_with_any_byte_changed_is_refused_or_works) {
    change_each_byte(base_file);
    change_each_byte(pieces_file);
}
