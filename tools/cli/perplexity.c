/* perplexity.c: `pawl perplexity` scores a text, on the same tokens as llama.cpp's tool does. */
#include "base/clock.h"
#include "base/log.h"
#include "base/util.h"
#include "tools/cli/cli.h"
#include "tools/cli/input.h"
#include "tools/cli/output_json.h"

#include <limits.h>
#include <math.h>
#include <string.h>

enum { FORMAT_VERSION = 1, PROGRESS_EVERY_MS = 5000, NO_TOKEN = -1 };

struct perplexity_flags {
    int window, windows;
    bool json;
};

#define FLAG(member) FIELD_OF(struct perplexity_flags, member)
static const struct field fields[] = {
    /* 5 is the least that scores two tokens, which a standard error needs. */
    {FLAG(window), FIELD_INT, 512, 5, 1 << 24, "tokens in a window"},
    {FLAG(windows), FIELD_INT, 0, 0, INT_MAX, "score only this many windows (default: all)"},
    {FLAG(json), FIELD_BOOL, 0, 0, 1, "print the result as JSON"},
    {0},
};

/* A loss is a token's negative logprob. */
struct score {
    int window, n_windows;
    size_t n_text_tokens, n_scored;
    double loss_sum, loss_square_sum;
};

static double mean_loss(const struct score *s) { return s->loss_sum / (double)s->n_scored; }
static double perplexity_of(const struct score *s) { return exp(mean_loss(s)); }

/* The standard error of the mean loss, carried through exp to first order. */
static double standard_error(const struct score *s) {
    const double n = (double)s->n_scored, mean = mean_loss(s);
    const double variance = fmax(0, s->loss_square_sum / n - mean * mean);
    return perplexity_of(s) * sqrt(variance / (n - 1));
}

static void add_loss(void *user, const struct pawl_event *event) {
    struct score *s = user;
    if (event->kind != PAWL_EVENT_PROMPT_TOKEN || event->position <= s->window / 2) return;
    const double loss = -(double)event->logprob;
    s->loss_sum += loss;
    s->loss_square_sum += loss * loss;
    s->n_scored++;
}

/* The token that the model puts before every text, or NO_TOKEN. */
static bool find_bos(int32_t *bos, const struct pawl_engine *engine, struct pawl_error *err) {
    struct pawl_tokens bare = {0}, framed = {0};
    const bool ok = pawl_tokenize(engine, &bare, "a", 1, 0, err) &&
                    pawl_tokenize(engine, &framed, "a", 1, PAWL_TEXT_ADD_SPECIAL, err);
    const bool added = ok && bare.n_ids && framed.n_ids && framed.ids[0] != bare.ids[0];
    *bos = added ? framed.ids[0] : NO_TOKEN;
    pawl_free(bare.ids);
    pawl_free(framed.ids);
    return ok;
}

static bool score_window(struct score *s, struct pawl_engine *engine,
                         const struct pawl_tokens *window, struct pawl_error *err) {
    struct pawl_sampling sampling;
    pawl_sampling_init(&sampling, sizeof sampling, NULL);
    sampling.max_tokens = 0;

    struct pawl_request_options options;
    pawl_request_options_init(&options, sizeof options);
    options.prompt = window;
    options.sampling = &sampling;
    options.prompt_logprobs = 0;
    options.callback = add_loss;
    options.user = s;

    struct pawl_request *request = pawl_submit(engine, &options, err);
    const bool ok = request && pawl_request_wait(request, err);
    pawl_request_destroy(request);
    if (!ok) return error_context(err, "window %d, of %d tokens", s->n_windows + 1, s->window);
    s->n_windows++;
    if (!isfinite(standard_error(s)))
        return error_set(err, PAWL_FAILED,
                         "the perplexity is not finite in window %d; are the weights damaged?",
                         s->n_windows);
    return true;
}

/* Overwrites the first token of each window with BOS, if the model has one. */
static bool score_text(struct score *s, struct pawl_engine *engine, struct pawl_tokens *text,
                       const struct cli_call *call, struct pawl_error *err) {
    const struct perplexity_flags *flags = call->flags;
    *s = (struct score){.window = flags->window, .n_text_tokens = text->n_ids};
    const int context = pawl_engine_info(engine)->context;
    if (flags->window > context)
        return error_field(err, "window", "window is %d tokens, but the context is only %d",
                           flags->window, context);
    const size_t window = (size_t)flags->window, n_whole = text->n_ids / window;
    if (n_whole == 0)
        return error_set(err, PAWL_BAD_INPUT,
                         "%s has %zu tokens, but a window needs %zu; give a longer text or a "
                         "smaller --window",
                         input_name(call->arguments[1]), text->n_ids, window);
    const size_t n_windows = flags->windows ? min_size(n_whole, (size_t)flags->windows) : n_whole;

    int32_t bos;
    if (!find_bos(&bos, engine, err)) return false;
    double reported_ms = clock_ms();
    for (size_t i = 0; i < n_windows; i++) {
        const struct pawl_tokens part = {.ids = text->ids + i * window, .n_ids = window};
        if (bos != NO_TOKEN) part.ids[0] = bos;
        if (!score_window(s, engine, &part, err)) return false;
        if (clock_ms() - reported_ms < PROGRESS_EVERY_MS) continue;
        log_info("window %zu of %zu: %.4f so far", i + 1, n_windows, perplexity_of(s));
        reported_ms = clock_ms();
    }
    return true;
}

static bool print_score(const struct score *s, const struct pawl_info *info,
                        const struct cli_call *call, struct pawl_error *err) {
    const struct perplexity_flags *flags = call->flags;
    if (!flags->json) {
        printf("perplexity %.4f +/- %.4f (%zu tokens scored in %d window%s of %d)\n",
               perplexity_of(s), standard_error(s), s->n_scored, s->n_windows,
               s->n_windows == 1 ? "" : "s", s->window);
        return true;
    }
    /* clang-format off */
    json_t *body = json_pack("{so sI si si sI sf sf}",
        "file", output_json_string(call->arguments[1]),
        "text_tokens", (json_int_t)s->n_text_tokens,
        "window", s->window,
        "windows", s->n_windows,
        "scored_tokens", (json_int_t)s->n_scored,
        "perplexity", perplexity_of(s),
        "standard_error", standard_error(s));
    /* clang-format on */
    return output_json(output_json_head("perplexity", FORMAT_VERSION, call, info), body, err);
}

static bool perplexity(const struct cli_call *call, struct pawl_error *err) {
    struct buf text = {0};
    struct pawl_tokens tokens = {0};
    struct pawl_engine *engine = NULL;
    struct score score;
    if (input_read_text(&text, call->arguments[1], err)) {
        if (strchr(buf_text(&text), '\r'))
            log_warning("%s has carriage returns, which are scored as part of the text",
                        input_name(call->arguments[1]));
        struct pawl_options options = call->options;
        if (!options.draft) options.draft = "none"; /* scoring has no use for drafts */
        options.no_prefix_cache = true;
        engine = cli_load(call->arguments[0], &options, err);
    }
    const bool ok =
        engine &&
        pawl_tokenize(engine, &tokens, buf_text(&text), text.n_bytes, PAWL_TEXT_ADD_SPECIAL, err) &&
        score_text(&score, engine, &tokens, call, err) &&
        print_score(&score, pawl_engine_info(engine), call, err);
    pawl_engine_destroy(engine);
    pawl_free(tokens.ids);
    buf_free(&text);
    return ok;
}

const struct cli_command cli_perplexity = {
    .name = "perplexity",
    .arguments = {"MODEL", "FILE"},
    .summary = "score how well a model predicts a text",
    .description =
        "Cuts a UTF-8 text (- for stdin) into windows, and prints the perplexity of their second\n"
        "halves with its standard error. These are the tokens that llama-perplexity scores.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct perplexity_flags),
    .takes_engine_flags = true,
    .loads_engine = true,
    .run = perplexity,
};
