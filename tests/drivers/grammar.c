/* Compiles grammars, tries texts on them and walks through their masks at random.
 *
 *   grammar MODEL < JOBS
 *
 * JOBS is a JSON array. A job has the members of struct grammar_source, and also:
 *   texts    to try; for each, `verdicts` gets "complete", "prefix" or "refused"
 *   walks    how many random texts to make; they come back as `walks`
 *   checks   how many of their masks to compare with what the matcher takes, token by token
 * It prints an array of results. That of a source which is refused has only `error` and `field`. */
#include "runtime/grammar/grammar.h"
#include "base/file.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_STEPS = 20000, CAREFREE_STEPS = 60 };

struct walk {
    const struct tokenizer *tokenizer;
    struct masker *masker;
    uint32_t *mask;
    int n_tokens;
    uint64_t n_random;

    struct matcher *matcher;
    struct buf text;
    json_int_t n_checks;
    struct pawl_error err;
};

static void require(bool holds, const struct walk *w, const char *what) {
    if (holds) return;
    fprintf(stderr, "%s (%s) after: %.2000s\n", what, w->err.message, buf_text(&w->text));
    _Exit(1);
}

static size_t below(struct walk *w, size_t n) { return random_at(1, w->n_random++) % n; }

static bool take(struct walk *w, const char *bytes, size_t n_bytes) {
    if (!matcher_take(w->matcher, bytes, n_bytes)) return false;
    buf_add(&w->text, bytes, n_bytes);
    return true;
}

static bool is_allowed(const struct walk *w, int32_t id) { return w->mask[id / 32] >> id % 32 & 1; }

static void check_mask(struct walk *w) {
    for (int32_t id = 0; id < w->n_tokens; id++) {
        size_t n_bytes;
        const char *bytes = tokenizer_bytes(w->tokenizer, id, &n_bytes);
        const bool fits = n_bytes > 0 && !tokenizer_is_control(w->tokenizer, id) &&
                          matcher_take(w->matcher, bytes, n_bytes);
        matcher_truncate(w->matcher, w->text.n_bytes);
        if (fits != is_allowed(w, id)) fprintf(stderr, "%.*s: ", (int)n_bytes, bytes);
        require(fits == is_allowed(w, id), w, "the mask is wrong about this token");
    }
}

/* Random tokens alone would seldom end a string, and never a parameter. */
static bool take_closer(struct walk *w) {
    static const char *const closers[] = {"\n</parameter>\n",
                                          "</function>",
                                          "\"",
                                          "'",
                                          "}",
                                          ")",
                                          "]",
                                          "=",
                                          ",",
                                          "@",
                                          ":",
                                          ".",
                                          "null"};
    for (size_t i = below(w, 2) ? 0 : below(w, COUNT_OF(closers)); i < COUNT_OF(closers); i++)
        if (take(w, closers[i], strlen(closers[i]))) return true;
    return false;
}

static void take_random_token(struct walk *w, size_t n_allowed) {
    int32_t id = -1;
    for (size_t n_left = below(w, n_allowed) + 1; n_left > 0;) n_left -= is_allowed(w, ++id);
    size_t n_bytes;
    const char *bytes = tokenizer_bytes(w->tokenizer, id, &n_bytes);
    require(take(w, bytes, n_bytes), w, "an allowed token is refused");
}

/* Returns false when the text is to end. */
static bool step(struct walk *w, bool hurry) {
    require(masker_fill(w->masker, w->mask, w->matcher, &w->err), w, "no mask");
    if (w->n_checks-- > 0) check_mask(w);
    size_t n_allowed = 0;
    for (int i = 0; i < ceil_div(w->n_tokens, 32); i++) n_allowed += __builtin_popcount(w->mask[i]);
    require(n_allowed > 0 || matcher_may_end(w->matcher), w, "a dead end");
    if (n_allowed == 0 || (matcher_may_end(w->matcher) && below(w, 2))) return false;

    char forced[16];
    const size_t n_forced = below(w, 4) ? 0 : matcher_forced(w->matcher, forced, sizeof forced);
    require(take(w, forced, n_forced), w, "forced bytes are refused");
    if (n_forced == 0 && !(below(w, 8) < (hurry ? 6 : 1) && take_closer(w)))
        take_random_token(w, n_allowed);
    if (below(w, 64) == 0) {
        buf_truncate(&w->text, w->text.n_bytes - below(w, min_size(w->text.n_bytes, 8)));
        matcher_truncate(w->matcher, w->text.n_bytes);
    }
    return true;
}

static json_t *random_text(struct walk *w) {
    matcher_truncate(w->matcher, 0);
    buf_truncate(&w->text, 0);
    for (int n = 0; step(w, n > CAREFREE_STEPS); n++) require(n < MAX_STEPS, w, "it does not end");
    json_t *text = json_stringn(buf_text(&w->text), w->text.n_bytes);
    require(text != NULL, w, "invalid UTF-8");
    return text;
}

static json_t *verdict(struct matcher *m, const json_t *text) {
    matcher_truncate(m, 0);
    if (!matcher_take(m, json_string_value(text), json_string_length(text)))
        return json_string("refused");
    return json_string(matcher_may_end(m) ? "complete" : "prefix");
}

static json_t *run_job(struct walk *w, const json_t *job) {
    const struct grammar_source source = {
        .schema = json_object_get(job, "schema"),
        .strict = json_is_true(json_object_get(job, "strict")),
        .tools = json_object_get(job, "tools"),
        .tool_format = (enum tool_format)json_integer_value(json_object_get(job, "tool_format")),
        .tool_name = json_string_value(json_object_get(job, "tool_name")),
        .parallel_calls = json_is_true(json_object_get(job, "parallel_calls")),
    };
    struct pawl_error err;
    struct grammar *g = grammar_create(&source, &err);
    require(g || err.status == PAWL_BAD_INPUT, w, "no grammar");
    if (!g) return json_pack("{ss ss}", "error", err.message, "field", err.field);
    w->matcher = matcher_create(g, &w->err);
    require(w->matcher != NULL, w, "no matcher");

    const json_t *texts = json_object_get(job, "texts");
    json_t *verdicts = json_array(), *walks = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append_new(verdicts, verdict(w->matcher, json_array_get(texts, i)));
    w->n_checks = json_integer_value(json_object_get(job, "checks"));
    for (json_int_t i = 0; i < json_integer_value(json_object_get(job, "walks")); i++)
        json_array_append_new(walks, random_text(w));
    matcher_destroy(w->matcher);
    grammar_destroy(g);
    return json_pack("{so so}", "verdicts", verdicts, "walks", walks);
}

int main(int argc, char **argv) {
    struct walk w = {0};
    require(argc == 2, &w, "usage: grammar MODEL < JOBS");
    struct checkpoint *c = checkpoint_open(argv[1], &w.err);
    struct tokenizer *t = c ? tokenizer_create(c, &w.err) : NULL;
    require(t != NULL, &w, "no tokenizer");
    w.tokenizer = t;
    w.n_tokens = tokenizer_size(t) + 3; /* as models pad their rows */
    w.masker = masker_create(t, w.n_tokens, &w.err);
    w.mask = mem_array((size_t)ceil_div(w.n_tokens, 32), sizeof *w.mask, &w.err);
    require(w.masker && w.mask && file_read(&w.text, "/dev/stdin", &w.err), &w, "cannot start");
    json_t *jobs = json_parse(buf_text(&w.text), w.text.n_bytes, &w.err), *results = json_array();
    require(jobs != NULL, &w, "no jobs");

    for (size_t i = 0; i < json_array_size(jobs); i++)
        json_array_append_new(results, run_job(&w, json_array_get(jobs, i)));
    const bool ok = json_dumpf(results, stdout, JSON_COMPACT) == 0;
    json_decref(results);
    json_decref(jobs);
    buf_free(&w.text);
    mem_free(w.mask);
    masker_destroy(w.masker);
    tokenizer_destroy(t);
    checkpoint_close(c);
    return ok ? 0 : 1;
}
