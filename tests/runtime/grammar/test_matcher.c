/* Matchers and masks. test_grammars.py checks what the grammars allow. */
#include "base/utf8.h"
#include "base/util.h"
#include "runtime/grammar/grammar.h"
#include "runtime/grammar/walk.h"
#include "tests/support/checkpoints.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#define JSON(...) #__VA_ARGS__

enum { N_TOKENS = 1024, N_WORDS = N_TOKENS / 32 };

static struct pawl_error err;
static struct grammar *grammar;
static struct matcher *m;

static void finish(void) {
    matcher_destroy(m);
    grammar_destroy(grammar);
}

TestSuite(matcher, .fini = finish);

/* `text` is an array of tools, or else a schema. */
static void start(const char *text, const char *tool_name) {
    finish();
    json_t *value = json_parse(text, strlen(text), &err);
    const struct grammar_source source = {.schema = json_is_array(value) ? NULL : value,
                                          .strict = true,
                                          .tools = json_is_array(value) ? value : NULL,
                                          .tool_format = TOOL_FORMAT_XML,
                                          .tool_name = tool_name,
                                          .parallel_calls = true};
    grammar = value ? grammar_create(&source, &err) : NULL;
    json_decref(value);
    m = grammar ? matcher_create(grammar, &err) : NULL;
    if (!m) cr_assert_fail("%s", err.message);
}

static bool take(const char *text) { return matcher_take(m, text, strlen(text)); }

static bool must_end(void) {
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        if (!matcher_take(m, &(char){(char)byte}, 1)) continue;
        matcher_truncate(m, matcher_length(m) - 1);
        return false;
    }
    return matcher_may_end(m);
}

static const char *forced(size_t capacity) {
    static char text[100];
    text[matcher_forced(m, text, capacity)] = '\0';
    return text;
}

/* clang-format off */
static const char pair[] = JSON({"required": ["name", "größe"], "properties": {
    "name": {"type": "string", "maxLength": 3}, "größe": {"enum": ["é1", "è2"]}}});
static const char tools[] = JSON([{"function": {"name": "now"}}, {"function": {"name": "note",
    "parameters": {"required": ["text"], "properties": {"text": {"type": "string"}}}}}]);
/* clang-format on */

Test(matcher, bytes_that_are_refused_change_nothing) {
    start(pair, NULL);
    cr_assert(take("{\"name\":\"a"));

    cr_expect_not(take("bcd"));

    cr_expect_eq(matcher_length(m), strlen("{\"name\":\"a"));
    cr_expect(take("bc\""));
    cr_expect(matcher_check(m, &err));
}

Test(matcher, it_goes_back_to_any_byte) {
    const char *text = "{\"name\":\"\\u00e9é\", \"größe\": \"è2\"}";
    start(pair, NULL);
    cr_assert(take(text));

    for (size_t n = strlen(text); n-- > 0;) {
        matcher_truncate(m, n);
        cr_expect_not(matcher_may_end(m));
        cr_expect(take(text + n) && must_end(), "from byte %zu", n);
    }
}

Test(matcher, a_number_may_end_before_it_must) {
    start("{\"type\": \"integer\", \"minimum\": 10, \"maximum\": 100}", NULL);

    cr_expect(take("1") && !matcher_may_end(m));
    cr_expect(take("0") && matcher_may_end(m) && !must_end());
    cr_expect_str_eq(forced(99), "", "it may also end");
    cr_expect(take("0") && must_end());
}

Test(matcher, forced_bytes_go_up_to_the_next_choice_and_end_with_a_character) {
    start(pair, NULL);

    cr_expect(take("{\""));
    cr_expect_str_eq(forced(99), "name\":");
    cr_expect(take("name\":\"abc"));
    cr_expect_str_eq(forced(99), "\",");
    cr_expect(take("\", "));
    cr_expect_str_eq(forced(4), "\"gr");
    cr_expect(take("\"größe\": "));
    cr_expect_str_eq(forced(99), "\"", "both values begin with the same byte");
}

Test(matcher, the_call_of_a_named_tool_without_parameters_is_forced) {
    start(tools, "now");
    cr_assert(take("<"));

    cr_expect_str_eq(forced(99), "tool_call>\n<function=now>\n</function>\n</tool_call>");

    cr_expect(take(forced(99)) && matcher_may_end(m));
    cr_expect(take("\n") && must_end(), "some models end a turn so");
}

Test(matcher, a_string_takes_exactly_valid_utf8) {
    static const char edges[] =
        "a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xec\xed\xef\xf0\xf4\xf5\xff";
    const size_t n = sizeof edges - 1;
    start("{\"type\": \"string\"}", NULL);
    cr_assert(take("\""));

    for (size_t i = 0; i < n * n * n * n; i++) {
        const char text[] = {edges[i % n], edges[i / n % n], edges[i / n / n % n],
                             edges[i / n / n / n], '"'};
        if (matcher_take(m, text, sizeof text) != utf8_valid(text, sizeof text))
            cr_assert_fail("%zu", i);
        matcher_truncate(m, 1);
    }
}

/* ---- Masks ---- */

#define TRAINED "tests/data/models/trained"

/* Checks every token of the mask, and returns how many added tokens it allows. */
static int check_mask(struct masker *k, const struct tokenizer *t) {
    uint32_t mask[N_WORDS];
    const size_t length = matcher_length(m);
    int n_added = 0;
    if (!masker_fill(k, mask, m, &err)) cr_assert_fail("%s", err.message);
    for (int32_t id = 0; id < N_TOKENS; id++) {
        size_t n_bytes;
        const char *bytes = tokenizer_bytes(t, id, &n_bytes);
        const bool fits =
            n_bytes && !tokenizer_is_control(t, id) && matcher_take(m, bytes, n_bytes);
        matcher_truncate(m, length);
        if (fits != (mask[id / 32] >> id % 32 & 1))
            cr_assert_fail("token %d at byte %zu", id, length);
        n_added += fits && tokenizer_is_added(t, id);
    }
    return n_added;
}

Test(matcher, a_mask_has_added_tokens_by_their_bytes_but_no_control_token) {
    struct tokenizer *t = must_open_tokenizer(TRAINED);
    struct masker *k = masker_create(t, N_TOKENS, &err);
    start(tools, NULL);

    cr_expect_eq(check_mask(k, t), 1, "<tool_call>");
    for (const char *c = "<tool_call>\n<function=note>\n<parameter=text>\n<|\n</parameter>\n"; *c;
         c++) {
        cr_assert(matcher_take(m, c, 1));
        check_mask(k, t);
    }

    masker_destroy(k);
    tokenizer_destroy(t);
}

Test(matcher, masks_stay_exact_as_grammars_share_the_cache_and_overflow_it) {
    static const char *const schemas[] = {
        "{\"pattern\": \"^[a-m ]*$\", \"minLength\": 600}",
        "{\"pattern\": \"^[a-m ]*$\", \"minLength\": 590, \"maxLength\": 602}",
        "{\"pattern\": \"^[a-z]*$\", \"minLength\": 600}",
    };
    struct tokenizer *t = must_open_tokenizer(TRAINED);
    struct masker *k = masker_create(t, N_TOKENS, &err);

    for (size_t i = 0; i < COUNT_OF(schemas); i++) {
        start(schemas[i], NULL);
        cr_assert(take("\""));
        for (int n = 0; n < 602 && take("a"); n++) {
            uint32_t mask[N_WORDS];
            if (n < 4 || n > 580) check_mask(k, t);
            if (!masker_fill(k, mask, m, &err)) cr_assert_fail();
        }
    }

    masker_destroy(k);
    tokenizer_destroy(t);
}

Test(matcher, a_walk_within_a_pattern_that_gives_up_its_rows_finds_every_token) {
    enum { N = 1 << 12, N_LETTERS = 12 };
    static char texts[N][N_LETTERS];
    static struct trie_token tokens[N];
    for (uint32_t i = 0; i < N; i++) {
        for (int k = 0; k < N_LETTERS; k++) texts[i][k] = "ab"[i >> k & 1];
        tokens[i] = (struct trie_token){texts[i], i, N_LETTERS};
    }
    start("{\"pattern\": \"a[ab]{10}$\", \"maxLength\": 12}", NULL);
    cr_assert(take("\""));
    struct trie trie = {0};
    struct walker *w = walker_create(N_LETTERS, &err);
    cr_assert(w && trie_build(&trie, tokens, N, N, &err));

    uint32_t mask[N / 32 + 1] = {0};
    int32_t state;
    struct machine *machine = matcher_machine(m, &state);
    walker_run_lexeme(w, mask, &trie, machine, state);

    for (uint32_t i = 0; i < N; i++)
        if ((texts[i][1] == 'a') != (mask[i / 32] >> i % 32 & 1)) cr_assert_fail("%u", i);
    walker_destroy(w);
    mem_free(trie.nodes);
}

Test(matcher, a_walk_with_more_states_than_rows_finds_every_token) {
    enum { N = 8000 };
    static char texts[N][8];
    static struct trie_token tokens[N];
    struct buf schema = {0};
    buf_add_string(&schema, "{\"enum\": [0");
    for (uint32_t i = 0; i < N; i++) {
        tokens[i] = (struct trie_token){texts[i], i, snprintf(texts[i], sizeof texts[i], "%u", i)};
        if (i % 3 == 0) buf_printf(&schema, ", %u", i);
    }
    buf_add_string(&schema, "]}");
    start(buf_text(&schema), NULL);
    struct trie trie = {0};
    struct walker *w = walker_create(4, &err);
    cr_assert(w && trie_build(&trie, tokens, N, N, &err));

    uint32_t mask[N / 32 + 1] = {0};
    int32_t state;
    struct machine *machine = matcher_machine(m, &state);
    walker_run(w, mask, &trie, machine, state);

    for (uint32_t i = 0; i < N; i++)
        if ((i % 3 == 0 || i < N / 10) != (mask[i / 32] >> i % 32 & 1)) cr_assert_fail("%u", i);
    walker_destroy(w);
    mem_free(trie.nodes);
    buf_free(&schema);
}
