/* One function, `take`, says whether a token may come. A mask is the same answer for all tokens at
 * once: the grammar's mask or a full one, corrected by `take` for the few that have a part in tags.
 */
#include "runtime/sample/guide.h"

#include "base/text.h"
#include "base/util.h"
#include "runtime/chat/chat.h"
#include "runtime/sample/lexicon.h"
#include "runtime/sample/mask.h"

#include <assert.h>

enum { MOST_BLANK_BYTES = 8, MOST_GUESSED_BYTES = 128 };

/* White space before a <think> is first read as the answer's. So that reasoning need not undo that,
 * the answer after it has a matcher of its own. */
enum { AT_ONCE, AFTER_REASONING, N_MATCHERS };

/* All that follows from the tokens before a position. */
struct place {
    struct thinking thinking;
    size_t n_matched[N_MATCHERS]; /* bytes in each matcher */
    int n_call_bytes;             /* of a banned tag, which may not be completed */
    bool is_opening;              /* what has come can only be the start of a <think> */
    bool was_cut;                 /* by the budget */
    bool has_text;                /* an answer without a grammar is more than white space */
    bool is_in_call;              /* within a free answer */
};

struct guide {
    const struct pawl_rules *rules;
    const struct setup *setup;
    bool ignore_eos;
    bool may_open; /* the model may reason unasked before the grammar starts */
    struct matcher *matchers[N_MATCHERS];

    struct place start;
    int n_prompt, n_noted;

    /* After the noted tokens, and after each of the drafts last tried. The matchers stand at the
     * last of these. */
    struct place places[1 + PAWL_MAX_DRAFTS];
    int32_t tried[PAWL_MAX_DRAFTS];
    int n_tried;

    int stuck_at; /* the last position that had an empty mask */
    struct pawl_error failure;
    struct token_list guessed;
};

/* ---- One token ---- */

static int matcher_index(const struct place *p) {
    return p->thinking.answer_at ? AFTER_REASONING : AT_ONCE;
}

/* The matcher that the next bytes would go to, or NULL. */
static struct matcher *matcher_at(const struct guide *g, const struct place *p) {
    if (p->thinking.phase == THINKING_REASONING || p->is_opening) return NULL;
    if (g->rules->grammar_is_of_a_call && !p->is_in_call) return NULL;
    return g->matchers[matcher_index(p)];
}

static void return_to(struct guide *g, const struct place *p) {
    for (int i = 0; i < N_MATCHERS; i++)
        if (g->matchers[i]) matcher_truncate(g->matchers[i], p->n_matched[i]);
}

static int32_t forced_at(const struct guide *g, const struct place *p) {
    const int budget = g->rules->options.thinking_token_budget;
    const struct thinking *t = &p->thinking;
    if (t->phase != THINKING_REASONING || budget < 0 || t->n_tokens < budget) return -1;
    return g->setup->lexicon->closers[t->n_matched];
}

static bool may_end(const struct guide *g, const struct place *p) {
    if (!rules_shape_answer(g->rules)) return !p->is_in_call && (!p->was_cut || p->has_text);
    const struct matcher *m = matcher_at(g, p);
    return m && matcher_may_end(m);
}

static bool ends_reply(const struct guide *g, int32_t token) {
    return !g->ignore_eos && setup_is_end_token(g->setup, token);
}

/* Returns the index of the byte that completes the banned tag, or else n_bytes. */
static size_t find_call(const struct guide *g, struct place *p, const char *bytes, size_t n_bytes) {
    const char *tag = g->rules->banned_tag;
    for (size_t i = 0; i < n_bytes && tag; i++) {
        const bool goes_on = bytes[i] == tag[p->n_call_bytes];
        p->n_call_bytes = goes_on ? p->n_call_bytes + 1 : bytes[i] == tag[0];
        if (!tag[p->n_call_bytes]) return i;
    }
    return n_bytes;
}

/* A call's grammar ends with the call or a line break after it, so no token goes beyond that. */
static bool take_in_call(struct guide *g, struct place *p, const char *bytes, size_t n_bytes) {
    struct matcher *m = g->matchers[matcher_index(p)];
    if (!n_bytes || !matcher_take(m, bytes, n_bytes)) return false;
    p->n_matched[matcher_index(p)] = matcher_length(m);
    p->is_in_call = !matcher_may_end(m);
    return true;
}

/* The bytes start with the last of those that open the call. */
static bool open_call(struct guide *g, struct place *p, const char *bytes, size_t n_bytes) {
    if (!g->rules->grammar) return false;
    struct matcher *m = g->matchers[matcher_index(p)];
    const char *tag = g->rules->banned_tag;
    const size_t n_earlier = tag ? strlen(tag) - 1 : 0;
    p->n_call_bytes = 0;
    p->was_cut = false; /* a call is answer enough */
    if (matcher_start_over(m) && matcher_take(m, tag, n_earlier) &&
        take_in_call(g, p, bytes, n_bytes))
        return true;
    return_to(g, p);
    return false;
}

/* In these two, p->thinking has taken the bytes, and the answer begins at `first` among them. */
static bool take_free(struct guide *g, struct place *p, const char *bytes, size_t n_bytes,
                      size_t first) {
    if (p->is_in_call) return take_in_call(g, p, bytes, n_bytes);
    for (size_t i = first; i < n_bytes && !p->has_text; i++) {
        if (bytes[i] == '{' && g->rules->bans_bare_call)
            return open_call(g, p, bytes + i, n_bytes - i);
        p->has_text = !text_is_space(bytes[i]);
    }
    const struct thinking *t = &p->thinking;
    if (p->was_cut && !p->has_text && first < n_bytes &&
        t->n_bytes - t->answer_at > MOST_BLANK_BYTES)
        return false;
    const size_t at = find_call(g, p, bytes, n_bytes);
    return at == n_bytes || (at >= first && open_call(g, p, bytes + at, n_bytes - at));
}

static bool take_by_grammar(struct guide *g, struct place *p, const char *bytes, size_t n_bytes,
                            size_t first, enum thinking_phase before) {
    const struct thinking *t = &p->thinking;
    const bool has_reasoned = t->phase == THINKING_REASONING || t->answer_at;
    if (before != THINKING_ANSWER && has_reasoned) {
        if (before == THINKING_UNKNOWN && !g->may_open) return false;
        p->is_opening = false;
        if (find_call(g, p, bytes, first) < first) return false;
        if (first == n_bytes) return true;
        bytes += first, n_bytes -= first;
    }
    if (!n_bytes) return false;
    struct matcher *m = matcher_at(g, p);
    if (m && matcher_take(m, bytes, n_bytes)) {
        p->n_matched[matcher_index(p)] += n_bytes;
        return true;
    }
    /* A model that has one token for the tag would only stray into it by pieces. */
    p->is_opening = t->phase == THINKING_UNKNOWN && t->n_matched && g->may_open &&
                    !g->setup->lexicon->has_open_token;
    return p->is_opening;
}

/* Moves `p`, at which the matchers stand, past a token. After a refusal `p` is of no use, and the
 * matchers have not moved. */
static bool take(struct guide *g, struct place *p, int32_t token) {
    const int32_t forced = forced_at(g, p);
    if (forced >= 0 && token != forced) return false;
    p->was_cut |= forced >= 0;
    if (ends_reply(g, token)) return may_end(g, p);

    const struct tokenizer *t = g->setup->tokenizer;
    size_t n_bytes;
    const char *bytes = thinking_token_bytes(t, token, &n_bytes);
    if (!g->rules->options.is_chat && tokenizer_is_control(t, token)) n_bytes = 0;
    const enum thinking_phase before = p->thinking.phase;
    const size_t first = thinking_add(&p->thinking, bytes, n_bytes);
    return rules_shape_answer(g->rules) ? take_by_grammar(g, p, bytes, n_bytes, first, before)
                                        : take_free(g, p, bytes, n_bytes, first);
}

/* ---- Drafts and noted tokens ---- */

int guide_check_drafts(struct guide *g, const int32_t *tokens, int n_drafts) {
    assert(n_drafts >= 0 && n_drafts <= PAWL_MAX_DRAFTS);
    const int32_t *drafts = tokens + g->n_noted;
    int n = 0;
    while (n < min_int(n_drafts, g->n_tried) && g->tried[n] == drafts[n]) n++;
    return_to(g, &g->places[n]);
    for (; n < n_drafts && !ends_reply(g, drafts[n]); n++) {
        g->places[n + 1] = g->places[n];
        if (!take(g, &g->places[n + 1], drafts[n])) break;
        g->tried[n] = drafts[n];
    }
    return g->n_tried = n;
}

/* Only want of memory stops it short, which guide_at then finds. */
static const struct place *go_to(struct guide *g, const int32_t *tokens, int position) {
    return &g->places[guide_check_drafts(g, tokens, position - g->n_noted)];
}

void guide_add(struct guide *g, const int32_t *tokens, int n_tokens) {
    assert(n_tokens == g->n_noted + 1);
    g->places[0] = *go_to(g, tokens, n_tokens);
    g->n_tried = 0;
    g->n_noted = n_tokens;
}

void guide_rewind(struct guide *g, const int32_t *tokens, int n_tokens) {
    g->places[0] = g->start;
    g->n_tried = 0;
    for (g->n_noted = g->n_prompt; g->n_noted < n_tokens;) guide_add(g, tokens, g->n_noted + 1);
}

/* ---- Masks ---- */

static void correct(struct guide *g, uint32_t mask[], const struct place *p, const int32_t *ids,
                    size_t n_ids) {
    for (size_t i = 0; i < n_ids; i++) {
        struct place next = *p;
        mask_set(mask, ids[i], take(g, &next, ids[i]));
        return_to(g, p);
    }
}

static bool pieces_matter(const struct guide *g, const struct place *p) {
    if (p->thinking.phase == THINKING_REASONING) return p->thinking.n_matched || p->n_call_bytes;
    if (rules_shape_answer(g->rules)) return p->thinking.phase == THINKING_UNKNOWN && g->may_open;
    return !p->is_in_call && (!p->has_text || p->n_call_bytes);
}

static bool has_memory(struct guide *g) {
    for (int i = 0; i < N_MATCHERS; i++)
        if (g->matchers[i] && !matcher_check(g->matchers[i], &g->failure)) return false;
    return g->failure.status == PAWL_OK;
}

static void fill(struct guide *g, uint32_t mask[], const struct place *p) {
    const struct lexicon *x = g->setup->lexicon;
    const size_t n_words = (size_t)batch_mask_words(x->vocab_size);
    struct matcher *m = matcher_at(g, p);
    if (!m) {
        memset(mask, p->is_opening ? 0 : 0xff, n_words * sizeof *mask);
        mask[n_words - 1] &= UINT32_MAX >> (32 * n_words - (size_t)x->vocab_size);
    } else if (!has_memory(g) || !masker_fill(x->masker, mask, m, &g->failure)) {
        return;
    }
    const struct generation *generation = &g->setup->generation;
    correct(g, mask, p, generation->end_tokens, (size_t)generation->n_end_tokens);
    correct(g, mask, p, x->tags.ids, x->tags.n_ids);
    if (pieces_matter(g, p)) correct(g, mask, p, x->pieces.ids, x->pieces.n_ids);
}

struct guidance guide_at(struct guide *g, uint32_t mask[], const int32_t *tokens, int position) {
    const struct pawl_rules *rules = g->rules;
    const struct place *p = go_to(g, tokens, position);
    const int32_t forced = forced_at(g, p);
    const bool is_free = !rules_shape_answer(rules) && !p->is_in_call && !rules->banned_tag &&
                         (p->has_text || !(p->was_cut || rules->bans_bare_call));
    if (forced >= 0 || is_free) return (struct guidance){forced, false};

    const int n_words = batch_mask_words(g->setup->info.vocab_size);
    fill(g, mask, p);
    if (!has_memory(g)) memset(mask, 0, (size_t)n_words * sizeof *mask);
    if (!mask_allows_more_than(mask, n_words, 0)) g->stuck_at = position;
    return (struct guidance){-1, true};
}

bool guide_check(const struct guide *g, struct pawl_error *err) {
    if (g->failure.status != PAWL_OK) {
        *err = g->failure;
        return false;
    }
    return g->stuck_at != g->n_noted ||
           error_field(err, g->rules->schema ? "json_schema" : "tools",
                       "the schema calls for a character that the model has no token for");
}

/* ---- Guesses ---- */

static int guess_closing(const struct guide *g, struct place p, int32_t drafts[],
                         float confidence[], int n_most) {
    int n = 0;
    for (int32_t token; n < n_most && (token = forced_at(g, &p)) >= 0; n++) {
        size_t n_bytes;
        const char *bytes = thinking_token_bytes(g->setup->tokenizer, token, &n_bytes);
        thinking_add(&p.thinking, bytes, n_bytes);
        drafts[n] = token, confidence[n] = 1;
    }
    return n;
}

int guide_guess(struct guide *g, int32_t drafts[], float confidence[], int n_most,
                const int32_t *tokens, int position) {
    const struct place *p = go_to(g, tokens, position);
    struct matcher *m = matcher_at(g, p);
    if (!m) return guess_closing(g, *p, drafts, confidence, n_most);

    /* Templates put an empty line between reasoning and the answer. */
    static const char gap[] = "\n\n";
    char text[MOST_GUESSED_BYTES];
    struct tokenizer_input input = {.text = gap, .n_bytes = strlen(gap)};
    if (!p->thinking.answer_at || p->n_matched[AFTER_REASONING])
        input = (struct tokenizer_input){text, .n_bytes = matcher_forced(m, text, sizeof text)};

    struct pawl_error costs_only_the_guess;
    g->guessed.n_ids = 0;
    input.continues = true;
    if (!input.n_bytes ||
        !tokenizer_encode(g->setup->tokenizer, &g->guessed, &input, &costs_only_the_guess))
        return 0;
    const int n_guessed = (int)g->guessed.n_ids, n = min_int(n_guessed, n_most);
    for (int i = 0; i < n; i++) {
        drafts[i] = g->guessed.ids[i];
        confidence[i] = i < n_guessed - 1 ? 0.95f : 0.7f; /* the last may join what follows it */
    }
    return n;
}

/* ---- Memory ---- */

/* Whether the prompt ends in </think> and white space, as it does with thinking turned off. */
static bool closes_reasoning(const struct tokenizer *t, const struct pawl_tokens *prompt) {
    size_t n_left = strlen(THINKING_CLOSE);
    for (size_t at = prompt->n_ids; at--;) {
        size_t n_bytes;
        const char *bytes = tokenizer_bytes(t, prompt->ids[at], &n_bytes);
        while (n_bytes--) {
            if (!THINKING_CLOSE[n_left] && text_is_space(bytes[n_bytes])) continue;
            if (bytes[n_bytes] != THINKING_CLOSE[--n_left]) return false;
            if (!n_left) return true;
        }
    }
    return false;
}

void guide_destroy(struct guide *g) {
    if (!g) return;
    for (int i = 0; i < N_MATCHERS; i++) matcher_destroy(g->matchers[i]);
    mem_free(g->guessed.ids);
    mem_free(g);
}

struct guide *guide_create(const struct pawl_rules *rules, const struct pawl_tokens *prompt,
                           bool ignore_eos, struct pawl_error *err) {
    struct guide *g = mem_zalloc(sizeof *g, err);
    if (!g) return NULL;
    const struct setup *s = g->setup = rules->setup;
    g->rules = rules;
    g->ignore_eos = ignore_eos;
    g->n_prompt = g->n_noted = (int)prompt->n_ids;
    if (rules->options.is_chat)
        g->start.thinking = thinking_start(s->tokenizer, prompt->ids, g->n_prompt);
    g->places[0] = g->start;

    const enum thinking_phase phase = g->start.thinking.phase;
    g->may_open = phase == THINKING_UNKNOWN && chat_knows_thinking(s->chat) &&
                  !closes_reasoning(s->tokenizer, prompt);
    const bool is_needed[N_MATCHERS] = {phase != THINKING_REASONING,
                                        phase == THINKING_REASONING || g->may_open ||
                                            rules->grammar_is_of_a_call};
    for (int i = 0; i < N_MATCHERS && rules->grammar; i++) {
        if (!is_needed[i] || (g->matchers[i] = matcher_create(rules->grammar, err))) continue;
        guide_destroy(g);
        return NULL;
    }
    return g;
}
