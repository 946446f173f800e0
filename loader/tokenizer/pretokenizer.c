#include "loader/tokenizer/pretokenizer.h"

#include "base/utf8.h"

bool pretokenizer_add(struct pretokenizer *p, const char *source, bool is_literal,
                      struct split_rule rule, struct pawl_error *err) {
    if (p->n_steps == PRETOKENIZER_MAX_STEPS)
        return error_set(err, PAWL_BAD_MODEL, "the pre-tokenizer has more than %d steps",
                         PRETOKENIZER_MAX_STEPS);
    struct pattern *pattern = source ? pattern_create(source, is_literal, err) : NULL;
    if (source && !pattern) return false;
    p->steps[p->n_steps++] = (struct pretokenizer_step){pattern, rule};
    return true;
}

void pretokenizer_free(struct pretokenizer *p) {
    for (int i = 0; i < p->n_steps; i++) pattern_destroy(p->steps[i].pattern);
    p->n_steps = 0;
}

struct run {
    const struct pretokenizer_step *end_of_steps;
    const struct word_sink *sink;
    struct pattern_matcher *matcher;
    struct pawl_error *err;
};

/* One step's way through one text. The text is a series of parts: matches, and the gaps between
 * them. Parts gather into a piece, which is passed on when a part comes that does not join it. */
struct cut {
    const struct run *run;
    const struct pretokenizer_step *step;
    const char *text;
    size_t start, end; /* of the piece so far */
    bool ends_in_match;
};

/* Recursion goes one level deep for each step. */
static bool run_steps(const struct run *run, const struct pretokenizer_step *step, const char *text,
                      size_t n_bytes);

static bool joins(enum split_behavior behavior, bool after_match, bool is_match) {
    switch (behavior) {
    case SPLIT_MERGED_WITH_PREVIOUS: return is_match && !after_match;
    case SPLIT_MERGED_WITH_NEXT: return after_match && !is_match;
    case SPLIT_CONTIGUOUS: return is_match == after_match;
    default: return false;
    }
}

static bool pass_piece(struct cut *c) {
    const size_t start = c->start;
    c->start = c->end;
    if (c->step->rule.behavior == SPLIT_REMOVED && c->ends_in_match) return true;
    return run_steps(c->run, c->step + 1, c->text + start, c->end - start);
}

static bool add_part(struct cut *c, size_t end, bool matched) {
    const bool is_match = matched != c->step->rule.invert;
    if (!joins(c->step->rule.behavior, c->ends_in_match, is_match) && !pass_piece(c)) return false;
    c->end = end;
    c->ends_in_match = is_match;
    return true;
}

static bool cut_text(const struct run *run, const struct pretokenizer_step *step, const char *text,
                     size_t n_bytes) {
    struct cut c = {.run = run, .step = step, .text = text};
    for (size_t from = 0; step->pattern && from < n_bytes;) {
        struct text_span match;
        if (!pattern_find(step->pattern, &match, text, n_bytes, from, run->matcher, run->err))
            return false;
        if (match.start == PATTERN_NO_MATCH) break;
        from = match.start + match.n_bytes;

        /* An empty match counts only if it does not touch the match before it. */
        const bool counts = match.n_bytes || match.start > c.end || match.start == 0;
        if (match.start > c.end && !add_part(&c, match.start, false)) return false;
        if (counts && !add_part(&c, from, true)) return false;
        uint32_t code;
        if (!match.n_bytes && from < n_bytes)
            from += (size_t)utf8_decode(text + from, n_bytes - from, &code);
    }
    if (c.end < n_bytes && !add_part(&c, n_bytes, false)) return false;
    return pass_piece(&c);
}

static bool run_steps(const struct run *run, const struct pretokenizer_step *step, const char *text,
                      size_t n_bytes) {
    if (!n_bytes) return true;
    if (step == run->end_of_steps)
        return run->sink->take(run->sink->context, text, n_bytes, run->err);
    if (!step->rule.prefix_space || text[0] == ' ') return cut_text(run, step, text, n_bytes);

    struct buf spaced = {0};
    buf_add_char(&spaced, ' ');
    buf_add(&spaced, text, n_bytes);
    const bool ok =
        buf_check(&spaced, run->err) && cut_text(run, step, spaced.data, spaced.n_bytes);
    buf_free(&spaced);
    return ok;
}

bool pretokenizer_split(const struct pretokenizer *p, const struct word_sink *sink,
                        const char *text, size_t n_bytes, struct pattern_matcher *matcher,
                        struct pawl_error *err) {
    const struct run run = {p->steps + p->n_steps, sink, matcher, err};
    return run_steps(&run, p->steps, text, n_bytes);
}
