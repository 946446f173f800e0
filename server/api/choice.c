#include "server/api/choice.h"

#include "base/mem.h"
#include "server/api/format.h"

#include <string.h>

struct mark {
    size_t n_logprob_bytes[API_LOGPROB_LISTS], n_chars;
};

static void drop_items(struct api_choice *c) {
    for (size_t i = 0; i < c->n_items; i++) {
        buf_free(&c->items[i].text);
        buf_free(&c->items[i].name);
    }
    c->n_items = c->n_text_bytes = 0;
    c->n_calls = 0;
}

void choice_free(struct api_choice *c) {
    drop_items(c);
    mem_free(c->items);
    buf_free(&c->marks);
    for (int i = 0; i < API_LOGPROB_LISTS; i++) buf_free(&c->logprobs[i]);
}

static bool add_part(struct api_choice *c, const struct pawl_part *part, struct pawl_error *err) {
    const bool is_name = part->kind == PAWL_PART_CALL;
    const enum pawl_part_kind kind =
        part->kind == PAWL_PART_ARGUMENTS ? PAWL_PART_CALL : part->kind;
    if (is_name || !c->n_items || c->items[c->n_items - 1].kind != kind) {
        if (!mem_grow(&c->items, &c->capacity, c->n_items + 1, sizeof *c->items, err)) return false;
        c->items[c->n_items++] = (struct api_item){.kind = kind, .n_earlier_calls = c->n_calls};
        c->n_calls += is_name;
    }
    struct api_item *item = &c->items[c->n_items - 1];
    struct buf *to = is_name ? &item->name : &item->text;
    buf_add(to, part->text, part->n_bytes);
    c->n_text_bytes += part->n_bytes;
    return buf_check(to, err);
}

static bool add_echo(struct api_choice *c, struct pawl_error *err) {
    const struct pawl_text echo = c->prompt->echo;
    return !echo.n_bytes ||
           add_part(c, &(struct pawl_part){PAWL_PART_ANSWER, echo.data, echo.n_bytes}, err);
}

static bool begin(struct api_choice *c, const struct api_request *request, struct pawl_error *err) {
    c->has_event = true;
    const struct pawl_event first = {.kind = PAWL_EVENT_PROMPT_TOKEN,
                                     .token = c->prompt->tokens.ids[0]};
    if (request->options.prompt_logprobs >= 0)
        request->format->add_logprobs(c, request->model->engine, &first);
    return add_echo(c, err);
}

static void add_mark(struct api_choice *c) {
    struct mark mark = {.n_chars = c->n_chars};
    for (int i = 0; i < API_LOGPROB_LISTS; i++) mark.n_logprob_bytes[i] = c->logprobs[i].n_bytes;
    buf_add(&c->marks, &mark, sizeof mark);
}

static void rewind_logprobs(struct api_choice *c, int position) {
    struct mark mark;
    const size_t at = ((size_t)position - c->prompt->tokens.n_ids) * sizeof mark;
    if (at >= c->marks.n_bytes) return;
    memcpy(&mark, c->marks.data + at, sizeof mark);
    buf_truncate(&c->marks, at);
    for (int i = 0; i < API_LOGPROB_LISTS; i++)
        buf_truncate(&c->logprobs[i], mark.n_logprob_bytes[i]);
    c->n_chars = mark.n_chars;
}

bool choice_add(struct api_choice *c, const struct api_request *request,
                const struct pawl_event *event, struct pawl_error *err) {
    if (!c->has_event && !begin(c, request, err)) return false;
    if (event->kind == PAWL_EVENT_REWIND) {
        rewind_logprobs(c, event->position);
        drop_items(c);
        if (!add_echo(c, err)) return false;
    }
    for (int i = 0; i < event->n_parts; i++)
        if (!add_part(c, &event->parts[i], err)) return false;

    const bool is_token = event->kind == PAWL_EVENT_TOKEN || event->kind == PAWL_EVENT_PROMPT_TOKEN;
    if (!is_token || request->options.logprobs < 0) return true;
    if (event->kind == PAWL_EVENT_TOKEN && request->sampling.repetition_rewinds) add_mark(c);
    request->format->add_logprobs(c, request->model->engine, event);
    for (int i = 0; i < API_LOGPROB_LISTS; i++)
        if (!buf_check(&c->logprobs[i], err)) return false;
    return buf_check(&c->marks, err);
}

size_t choice_bytes(const struct api_choice *c) {
    size_t n_bytes = c->n_text_bytes;
    for (int i = 0; i < API_LOGPROB_LISTS; i++) n_bytes += c->logprobs[i].n_bytes;
    return n_bytes;
}

bool choice_is_cut(const struct api_choice *c) {
    return c->stats && c->stats->stop != PAWL_STOP_END_TOKEN && c->stats->stop != PAWL_STOP_STRING;
}

const char *choice_cut_cause(const struct api_choice *c) {
    if (!choice_is_cut(c) || c->stats->stop == PAWL_STOP_LENGTH) return NULL;
    if (c->stats->stop == PAWL_STOP_REPETITION) return "repetition_detected"; /* as vLLM says */
    return pawl_stop_name(c->stats->stop);
}
