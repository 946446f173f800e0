#include "server/api/chunks.h"

#include "server/api/errors.h"

#define EVENT_START "data: "
#define EVENT_END "\n\n"
#define LAST_EVENT EVENT_START "[DONE]" EVENT_END

bool chunks_read(struct api_request *r, const json_t *body, struct pawl_error *err) {
    const json_t *options = NULL;
    int best_of = 1;
    if (!body_typed(&options, body, "stream_options", JSON_OBJECT, err) ||
        !body_bool(&r->return_drafted, body, "return_drafted", err) ||
        !body_int(&r->n, body, "n", 1, API_MAX_N, err) ||
        !body_int(&best_of, body, "best_of", 1, API_MAX_N, err))
        return false;
    if (!body_bool(&r->include_usage, options, "include_usage", err) ||
        !body_bool(&r->continuous_usage, options, "continuous_usage_stats", err))
        return body_inside(err, "stream_options");
    return best_of <= r->n || error_field(err, "best_of", "best_of above n is not supported");
}

/* ---- Choices ---- */

bool chunks_is_news(const struct api_item *item, enum pawl_part_kind kind) {
    return item->kind == kind && (!item->is_begun || item->text.n_bytes);
}

bool chunks_has_news(const struct api_choice *c, enum pawl_part_kind kind) {
    for (size_t i = c->n_sent_items; i < c->n_items; i++)
        if (chunks_is_news(&c->items[i], kind)) return true;
    return false;
}

static bool has_any_news(const struct api_choice *c) {
    return c->logprobs[0].n_bytes || chunks_has_news(c, PAWL_PART_ANSWER) ||
           chunks_has_news(c, PAWL_PART_REASONING) || chunks_has_news(c, PAWL_PART_CALL);
}

void chunks_write_joined(struct buf *out, const struct api_choice *c, enum pawl_part_kind kind) {
    struct buf joined = {0};
    for (size_t i = c->n_sent_items; i < c->n_items; i++)
        if (c->items[i].kind == kind)
            buf_add(&joined, c->items[i].text.data, c->items[i].text.n_bytes);
    format_write_text(out, &joined);
    out->failed |= joined.failed;
    buf_free(&joined);
}

static void forget_sent(struct api_choice *c) {
    for (size_t i = c->n_sent_items; i < c->n_items; i++) {
        buf_free(&c->items[i].text);
        c->items[i].is_begun = true;
        c->n_sent_items = i; /* the last may yet grow */
    }
    for (int i = 0; i < API_LOGPROB_LISTS; i++) buf_free(&c->logprobs[i]);
    c->has_chunk = true;
}

static const char *finish_reason(const struct api_choice *c) {
    if (choice_is_cut(c)) return "length";
    return c->n_calls ? "tool_calls" : "stop";
}

/* What a choice's object says, besides what is new in the choice. */
struct notes {
    const struct pawl_event *token; /* that the chunk is for, or NULL */
    bool is_last;
};

static void write_choice(struct buf *out, const struct reply *r, int index, struct api_choice *c,
                         struct notes notes) {
    const struct api_request *request = r->request;
    const struct chunk_style *style = request->format->style;
    buf_printf(out, "{\"index\":%d,", index);
    style->write_text(out, r, index, c);
    buf_add_string(out, ",\"logprobs\":");
    if (request->stream ? c->logprobs[0].n_bytes > 0 : request->options.logprobs >= 0)
        style->write_logprobs(out, c);
    else
        buf_add_string(out, "null");
    if (notes.token && request->return_drafted)
        buf_printf(out, ",\"drafted\":%s", notes.token->was_drafted ? "true" : "false");
    if (notes.is_last && choice_cut_cause(c))
        buf_printf(out, ",\"stop_reason\":\"%s\"", choice_cut_cause(c));
    if (notes.is_last)
        buf_printf(out, ",\"finish_reason\":\"%s\"}", finish_reason(c));
    else
        buf_add_string(out, ",\"finish_reason\":null}");
    forget_sent(c);
}

/* ---- Objects ---- */

/* Up to the first choice. */
static void write_opening(struct buf *out, const struct reply *r) {
    const struct chunk_style *style = r->request->format->style;
    buf_printf(out, "{\"id\":\"%s\",\"object\":\"%s\",\"created\":%lld,\"model\":", r->id,
               r->request->stream ? style->chunk_object : style->object, r->created_at);
    format_write_model(out, r);
    buf_add_string(out, ",\"choices\":[");
}

/* The details are known only in the end. */
static void write_usage(struct buf *out, const struct reply *r) {
    const struct usage *u = &r->usage;
    buf_printf(
        out, ",\"usage\":{\"prompt_tokens\":%lld,\"completion_tokens\":%lld,\"total_tokens\":%lld",
        u->n_prompt_tokens, u->n_reply_tokens, u->n_prompt_tokens + u->n_reply_tokens);
    if (r->n_ended == r->n_choices)
        buf_printf(out,
                   ",\"prompt_tokens_details\":{\"cached_tokens\":%lld},"
                   "\"completion_tokens_details\":{\"reasoning_tokens\":%lld}",
                   u->n_cached_tokens, u->n_reasoning_tokens);
    buf_add_char(out, '}');
}

/* The whole of a plain reply, which holds every choice, or a stream's usage, which holds none. */
static void write_totals(struct buf *out, struct reply *r, int n_choices) {
    write_opening(out, r);
    for (int i = 0; i < n_choices; i++) {
        if (i) buf_add_char(out, ',');
        write_choice(out, r, i, &r->choices[i], (struct notes){.is_last = true});
    }
    buf_add_char(out, ']');
    write_usage(out, r);
    usage_write_timings(out, &r->usage);
    buf_add_char(out, '}');
}

void chunks_write_whole(struct buf *out, struct reply *r) { write_totals(out, r, r->n_choices); }

/* ---- Streams ---- */

/* The timings go in a stream's last chunk, whichever that is. */
static void write_chunk(struct buf *out, struct reply *r, int index, struct api_choice *c,
                        struct notes notes) {
    const struct api_request *request = r->request;
    buf_add_string(out, EVENT_START);
    write_opening(out, r);
    write_choice(out, r, index, c, notes);
    buf_add_char(out, ']');
    if (request->continuous_usage)
        write_usage(out, r);
    else if (request->include_usage)
        buf_add_string(out, ",\"usage\":null");
    if (notes.is_last && r->n_ended == r->n_choices && !request->include_usage)
        usage_write_timings(out, &r->usage);
    buf_add_string(out, "}" EVENT_END);
}

static void write_empty_first_chunk(struct buf *out, struct reply *r, int index) {
    if (r->choices[index].has_chunk) return;
    write_chunk(out, r, index, &(struct api_choice){0}, (struct notes){0});
    r->choices[index].has_chunk = true;
}

void chunks_write_news(struct buf *out, struct reply *r, int index,
                       const struct pawl_event *event) {
    const struct api_request *request = r->request;
    const struct chunk_style *style = request->format->style;
    struct api_choice *c = &r->choices[index];
    if (!c->has_chunk && style->opens_in_order)
        for (int earlier = 0; earlier < index; earlier++) write_empty_first_chunk(out, r, earlier);
    if (request->options.logprobs >= 0 && style->opens_without_logprobs)
        write_empty_first_chunk(out, r, index);

    /* Load tools time the first chunk, so it goes out with the first token: never before it, and
     * even if that token has no text. */
    const struct pawl_event *token = event->kind == PAWL_EVENT_TOKEN ? event : NULL;
    if (!c->has_chunk || has_any_news(c) || (token && request->return_drafted))
        write_chunk(out, r, index, c, (struct notes){.token = token});
    if (token) return;

    write_chunk(out, r, index, c, (struct notes){.is_last = true});
    if (r->n_ended < r->n_choices) return;
    if (request->include_usage) {
        buf_add_string(out, EVENT_START);
        write_totals(out, r, 0);
        buf_add_string(out, EVENT_END);
    }
    buf_add_string(out, LAST_EVENT);
}

void chunks_write_heartbeat(struct buf *out, struct reply *r) {
    (void)r;
    buf_add_string(out, ": waiting" EVENT_END);
}

void chunks_write_failure(struct buf *out, struct reply *r, int status,
                          const struct pawl_error *error) {
    (void)r;
    buf_add_string(out, EVENT_START);
    api_write_openai_error(out, status, error);
    buf_add_string(out, EVENT_END LAST_EVENT);
}
