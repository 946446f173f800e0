#include "runtime/cache/marks.h"

#include "base/util.h"

#include <string.h>

enum { NEAR = 12 }; /* a mark so few tokens earlier is as good */

/* ---- Landmarks ---- */

#define SAID(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define THOUGHT "{\"role\": \"assistant\", \"content\": \"z\", \"reasoning\": \"a\"}"

static int count_runs(const struct token_list *prompt, const int32_t *run, int n_tokens) {
    int n_runs = 0;
    for (size_t at = 0; at + (size_t)n_tokens <= prompt->n_ids; at++)
        n_runs += memcmp(prompt->ids + at, run, (size_t)n_tokens * sizeof *run) == 0;
    return n_runs;
}

/* The end of what two prompts have in common, from the last control token on that makes it unique
 * in the first. In Granite and Llama 3, the very last follows the name of any role. */
static int common_end(struct landmark *out, const struct token_list *a, const struct token_list *b,
                      const struct tokenizer *t) {
    int end = 0;
    while ((size_t)end < min_size(a->n_ids, b->n_ids) && a->ids[end] == b->ids[end]) end++;
    int n = min_int(end, 1);
    while (n < min_int(end, LANDMARK_TOKENS - 1) &&
           (!tokenizer_is_control(t, a->ids[end - n]) || count_runs(a, a->ids + end - n, n) > 1))
        n++;
    for (out->n_tokens = 0; out->n_tokens < n; out->n_tokens++)
        out->tokens[out->n_tokens] = a->ids[end - n + out->n_tokens];
    return end;
}

/* The same, and the token of `a` at which `b` parts from it. Returns false if there is none. */
static bool common_end_and_next(struct landmark *out, const struct token_list *a,
                                const struct token_list *b, const struct tokenizer *t) {
    const size_t end = (size_t)common_end(out, a, b, t);
    if (end && end < a->n_ids)
        out->tokens[out->n_tokens++] = a->ids[end];
    else
        out->n_tokens = 0;
    return out->n_tokens > 0;
}

bool landmarks_find(struct landmarks *out, const struct chat *chat, const struct tokenizer *t,
                    struct pawl_error *err) {
    enum { ASKED, ASKED_OTHERWISE, ASKED_AGAIN, REASONED, REASONED_LONG_AGO };
    /* clang-format off */
    static const char *const chats[] = {
        "[" SAID("user", "a") "]",
        "[" SAID("user", "z") "]",
        "[" SAID("user", "a") "," SAID("assistant", "z") "," SAID("user", "z") "]",
        "[" SAID("user", "a") "," THOUGHT "]",
        "[" SAID("user", "a") "," THOUGHT "," SAID("user", "z") "," THOUGHT ","
            SAID("user", "z") "]",
    };
    /* clang-format on */
    struct token_list prompts[COUNT_OF(chats)] = {0};
    struct pawl_error fault = {0};
    size_t n = 0;
    for (; n < COUNT_OF(chats); n++) {
        const struct pawl_chat sample = {.messages = chats[n],
                                         .add_generation_prompt = n != REASONED};
        if (!chat_encode(chat, &prompts[n], &sample, &fault)) break;
    }
    *out = (struct landmarks){0};
    if (n > ASKED_AGAIN) {
        common_end(&out->user, &prompts[ASKED], &prompts[ASKED_OTHERWISE], t);
        common_end(&out->reply, &prompts[ASKED], &prompts[ASKED_AGAIN], t);
        /* Where it is the model that opens its reasoning, only a history shows what is dropped. */
        if (!common_end_and_next(&out->fleeting, &prompts[ASKED], &prompts[ASKED_AGAIN], t) &&
            n > REASONED_LONG_AGO)
            common_end_and_next(&out->fleeting, &prompts[REASONED], &prompts[REASONED_LONG_AGO], t);
    }
    for (size_t i = 0; i < COUNT_OF(chats); i++) mem_free(prompts[i].ids);
    if (fault.status == PAWL_NO_MEMORY) *err = fault;
    return fault.status != PAWL_NO_MEMORY;
}

/* ---- Marks ---- */

/* The position of the last token of the landmark's first or last occurrence, or -1. */
static int find(const struct landmark *l, const int32_t *tokens, int n_tokens, bool last) {
    const int n_starts = l->n_tokens ? n_tokens - l->n_tokens + 1 : 0;
    for (int i = 0; i < n_starts; i++) {
        const int start = last ? n_starts - 1 - i : i;
        if (tokens[start] == l->tokens[0] &&
            memcmp(tokens + start, l->tokens, (size_t)l->n_tokens * sizeof *tokens) == 0)
            return start + l->n_tokens - 1;
    }
    return -1;
}

static bool add(struct marks *m, int position, enum snapshot_kind kind, int slack) {
    if (position < 1) return true;
    int i = 0;
    while (i < m->n && m->at[i].position <= position) i++;
    if (i > 0 && m->at[i - 1].position >= position - slack) {
        if (kind < m->at[i - 1].kind) m->at[i - 1].kind = kind;
        return true;
    }
    if (m->n == MARKS_MOST) return false;
    memmove(m->at + i + 1, m->at + i, (size_t)(m->n++ - i) * sizeof *m->at);
    m->at[i] = (struct mark){position, kind};
    return true;
}

struct marks marks_of_prompt(const struct landmarks *l, const int32_t *tokens, int n_tokens) {
    struct marks m = {0};
    const int system_end = find(&l->user, tokens, n_tokens, false);
    if (system_end >= MARKS_LEAST_GAIN) add(&m, system_end, SNAPSHOT_SHARED, 0);

    /* Within a loop of tool calls, the user's next message will rewrite all its turns. */
    add(&m, find(&l->fleeting, tokens, n_tokens, false) - 1, SNAPSHOT_TURN, 0);
    add(&m, find(&l->reply, tokens, n_tokens, true), SNAPSHOT_TURN, 0);
    if (n_tokens > MARKS_LEAST_GAIN) add(&m, n_tokens - 1, SNAPSHOT_TURN, NEAR);
    return m;
}

bool marks_add_fork(struct marks *m, int position) {
    return add(m, position, SNAPSHOT_SHARED, NEAR);
}

struct mark marks_next(const struct marks *m, int position, int interval) {
    const struct mark regular = {(position / interval + 1) * interval, SNAPSHOT_SHARED};
    for (const struct mark *at = m->at; at < m->at + m->n; at++)
        if (at->position > position) return at->position <= regular.position ? *at : regular;
    return regular;
}
