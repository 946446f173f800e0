#include "runtime/cache/marks.h"

#include "base/util.h"

#include <string.h>

enum { NEAR = 12 }; /* a mark so few tokens earlier is as good */

/* ---- Landmarks ---- */

#define SAID(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"

/* The end of what two prompts have in common, from the last control token on. */
static int common_end(struct landmark *out, const struct token_list *a, const struct token_list *b,
                      const struct tokenizer *t) {
    int end = 0;
    while ((size_t)end < min_size(a->n_ids, b->n_ids) && a->ids[end] == b->ids[end]) end++;
    int n = min_int(end, 1);
    while (n < min_int(end, LANDMARK_TOKENS - 1) && !tokenizer_is_control(t, a->ids[end - n])) n++;
    for (out->n_tokens = 0; out->n_tokens < n; out->n_tokens++)
        out->tokens[out->n_tokens] = a->ids[end - n + out->n_tokens];
    return end;
}

bool landmarks_find(struct landmarks *out, const struct chat *chat, const struct tokenizer *t,
                    struct pawl_error *err) {
    /* clang-format off */
    static const char *const chats[] = {
        "[" SAID("user", "a") "]",
        "[" SAID("user", "z") "]",
        "[" SAID("user", "a") "," SAID("assistant", "z") "," SAID("user", "z") "]",
    };
    /* clang-format on */
    struct token_list prompts[COUNT_OF(chats)] = {0};
    struct pawl_error fault = {0};
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(chats) && ok; i++) {
        const struct pawl_chat sample = {.messages = chats[i], .add_generation_prompt = true};
        ok = chat_encode(chat, &prompts[i], &sample, &fault);
    }
    *out = (struct landmarks){0};
    if (ok) {
        common_end(&out->user, &prompts[0], &prompts[1], t);
        const size_t end = (size_t)common_end(&out->reply, &prompts[0], &prompts[2], t);
        if (end && end < prompts[0].n_ids) {
            out->fleeting = out->reply;
            out->fleeting.tokens[out->fleeting.n_tokens++] = prompts[0].ids[end];
        }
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
