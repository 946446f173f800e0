#include "runtime/chat/thinking.h"

#include "base/text.h"
#include "base/util.h"
#include "runtime/chat/tool_format.h"

/* Neither tag has a second "<", so a failed match can only start again at this byte. */
static int match(const char *tag, int n_matched, char c) {
    return c == tag[n_matched] ? n_matched + 1 : c == tag[0];
}

static void take_unknown(struct thinking *t, char c) {
    if (!t->n_matched && text_is_space(c)) return;
    if (c != THINKING_OPEN[t->n_matched])
        t->phase = THINKING_ANSWER;
    else if (!THINKING_OPEN[++t->n_matched])
        t->phase = THINKING_REASONING;
    if (t->phase != THINKING_UNKNOWN) t->n_matched = 0;
}

static void take_reasoning(struct thinking *t, char c, bool begins_token) {
    t->n_matched = match(THINKING_CLOSE, t->n_matched, c);
    if (t->n_matched <= 1) t->n_tag_tokens = 0;
    t->n_tag_tokens += begins_token && t->n_matched;
    if (THINKING_CLOSE[t->n_matched]) return;
    t->phase = THINKING_ANSWER;
    t->n_tokens -= t->n_tag_tokens;
    t->n_matched = t->n_tag_tokens = 0;
}

size_t thinking_add(struct thinking *t, const char *bytes, size_t n_bytes) {
    const size_t start = t->n_bytes;
    t->n_bytes += n_bytes;
    t->n_tokens += t->phase == THINKING_REASONING;
    for (size_t i = 0; i < n_bytes && t->phase != THINKING_ANSWER; i++) {
        if (t->phase == THINKING_UNKNOWN) {
            take_unknown(t, bytes[i]);
            continue;
        }
        take_reasoning(t, bytes[i], i == 0);
        if (t->phase == THINKING_ANSWER) t->answer_at = start + i + 1;
    }
    return t->phase == THINKING_ANSWER ? max_size(t->answer_at, start) - start : n_bytes;
}

const char *thinking_token_bytes(const struct tokenizer *tokenizer, int32_t token,
                                 size_t *n_bytes) {
    static const char *const tags[] = {THINKING_OPEN, THINKING_CLOSE, TOOL_ALL_TAGS};
    const char *bytes = tokenizer_bytes(tokenizer, token, n_bytes);
    if (!tokenizer_is_control(tokenizer, token)) return bytes;
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (text_is(bytes, *n_bytes, tags[i])) return bytes;
    *n_bytes = 0;
    return bytes;
}

/* The text after the prompt's last control token. */
struct open_turn {
    bool is_past_role; /* the word, such as "assistant", that may come first */
    struct thinking thinking;
    bool has_answer;    /* text after a closed block of reasoning */
    int n_open_matched; /* bytes of a <think> that only whitespace follows */
};

static void take_prompt_byte(struct open_turn *turn, char c) {
    turn->is_past_role |= (c < 'a' || c > 'z') && (c < 'A' || c > 'Z');
    if (!turn->is_past_role) return;
    turn->has_answer |= turn->thinking.answer_at && !text_is_space(c);
    thinking_add(&turn->thinking, &c, 1);
    if (THINKING_OPEN[turn->n_open_matched])
        turn->n_open_matched = match(THINKING_OPEN, turn->n_open_matched, c);
    else if (!text_is_space(c))
        turn->n_open_matched = match(THINKING_OPEN, 0, c);
}

struct thinking thinking_start(const struct tokenizer *tokenizer, const int32_t *prompt,
                               int n_tokens) {
    int first = n_tokens;
    size_t n_bytes;
    for (; first > 0; first--) {
        thinking_token_bytes(tokenizer, prompt[first - 1], &n_bytes);
        if (!n_bytes) break;
    }
    struct open_turn turn = {.thinking.phase = THINKING_UNKNOWN};
    for (int at = first; at < n_tokens; at++) {
        const char *bytes = tokenizer_bytes(tokenizer, prompt[at], &n_bytes);
        for (size_t i = 0; i < n_bytes; i++) take_prompt_byte(&turn, bytes[i]);
    }
    if (turn.has_answer) return (struct thinking){.phase = THINKING_ANSWER};

    /* Where no control token opens the turn, as in "Assistant: <think>", only its end can tell. */
    const bool is_open =
        turn.thinking.phase == THINKING_REASONING || !THINKING_OPEN[turn.n_open_matched];
    return (struct thinking){.phase = is_open ? THINKING_REASONING : THINKING_UNKNOWN};
}
