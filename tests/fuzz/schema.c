/* An input is a JSON object with the members of struct grammar_source. A text to try may follow. */
#include "base/utf8.h"
#include "base/util.h"
#include "runtime/grammar/grammar.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_TOKENS = 1024, N_STEPS = 8, N_COMPARED = 12 };

struct walk {
    struct matcher *matcher;
    struct buf text;
    uint64_t n_random;
};

static bool take(struct walk *w, const char *bytes, size_t n_bytes) {
    if (!matcher_take(w->matcher, bytes, n_bytes)) return false;
    buf_add(&w->text, bytes, n_bytes);
    return true;
}

static bool is_set(const uint32_t mask[], int id) { return mask[id / 32] >> id % 32 & 1; }

static bool take_token(struct walk *w, int id) {
    size_t n_bytes;
    const char *bytes = tokenizer_bytes(fuzz_model_tokenizer(), id, &n_bytes);
    return n_bytes && !tokenizer_is_control(fuzz_model_tokenizer(), id) && take(w, bytes, n_bytes);
}

/* Compares a mask with what the matcher takes, and follows it. False if only the end may come. */
static bool step(struct walk *w) {
    static struct masker *masker;
    struct pawl_error err;
    REQUIRE(masker || (masker = masker_create(fuzz_model_tokenizer(), MOST_TOKENS, &err)));
    uint32_t mask[MOST_TOKENS / 32];
    REQUIRE(masker_fill(masker, mask, w->matcher, &err));

    const size_t n_before = w->text.n_bytes;
    int id = 0;
    for (int i = 0; i < N_COMPARED; i++) {
        id = (int)(random_at(n_before, w->n_random++) % MOST_TOKENS);
        REQUIRE(take_token(w, id) == is_set(mask, id));
        matcher_truncate(w->matcher, n_before);
        buf_truncate(&w->text, n_before);
    }
    for (int i = 0; i < MOST_TOKENS; i++, id = (id + 1) % MOST_TOKENS) {
        if (!is_set(mask, id)) continue;
        char forced[32];
        REQUIRE(take_token(w, id));
        REQUIRE(take(w, forced, matcher_forced(w->matcher, forced, sizeof forced)));
        return true;
    }
    REQUIRE(matcher_may_end(w->matcher));
    return false;
}

/* Takes as much of the text as fits, and goes on from there at random. */
static void walk(struct walk *w, struct bytes text, bool must_be_json) {
    for (size_t i = 0; i < text.n && take(w, &text.data[i], 1);) i++;
    for (int i = 0; i < N_STEPS && step(w);) i++;

    const bool may_end = matcher_may_end(w->matcher);
    matcher_truncate(w->matcher, 0);
    REQUIRE(matcher_take(w->matcher, buf_text(&w->text), w->text.n_bytes));
    REQUIRE(matcher_may_end(w->matcher) == may_end);
    if (!may_end) return;
    REQUIRE(utf8_valid(buf_text(&w->text), w->text.n_bytes));
    json_t *value = fuzz_json(fuzz_bytes_of(&w->text));
    REQUIRE(value || !must_be_json);
    json_decref(value);
}

void fuzz_schema(struct bytes input) {
    json_t *job = fuzz_json(fuzz_section(&input));
    const json_t *tools = json_object_get(job, "tools");
    const uint64_t format = (uint64_t)json_integer_value(json_object_get(job, "tool_format"));
    const struct grammar_source source = {
        .schema = json_object_get(job, "schema"),
        .strict = json_is_true(json_object_get(job, "strict")),
        .tools = json_is_array(tools) ? tools : NULL,
        .tool_format = (enum tool_format)(format % (TOOL_FORMAT_PYTHON + 1)),
        .tool_name = json_string_value(json_object_get(job, "tool_name")),
        .parallel_calls = json_is_true(json_object_get(job, "parallel_calls")),
    };
    struct pawl_error err = {0};
    struct grammar *g = source.schema || source.tools ? grammar_create(&source, &err) : NULL;
    if ((source.schema || source.tools) && fuzz_succeeded(g, &err)) {
        struct walk w = {.matcher = matcher_create(g, &err)};
        REQUIRE(w.matcher);
        walk(&w, input, !source.tools);
        matcher_destroy(w.matcher);
        buf_free(&w.text);
    }
    grammar_destroy(g);
    json_decref(job);
}
