/* responses_reply.c: the reply of POST /v1/responses: a response, or the events that build one. */
#include "server/api/responses.h"

#include <string.h>

/* ---- Items ---- */

static void write_string(struct buf *out, const char *before, const char *text) {
    buf_add_string(out, before);
    json_write_string(out, text, strlen(text));
}

static void write_item_id(struct buf *out, const struct reply *r, size_t i) {
    static const char *const prefixes[] = {
        [PAWL_PART_ANSWER] = "msg_", [PAWL_PART_REASONING] = "rs_", [PAWL_PART_CALL] = "fc_"};
    format_write_id(out, prefixes[r->choices->items[i].kind], r, 0, i);
}

static void write_name(struct buf *out, const struct reply *r, const struct api_item *call) {
    const struct responses_notes *notes = r->request->for_format;
    const struct nested_function *f = notes->nested;
    while (f && strcmp(f->flat_name, buf_text(&call->name)) != 0) f = f->next;
    write_string(out, ",\"name\":", f ? f->name : buf_text(&call->name));
    if (f) write_string(out, ",\"namespace\":", f->space);
}

static const struct buf no_text;

static void write_part(struct buf *out, enum pawl_part_kind kind, const struct buf *text) {
    buf_add_string(out, kind == PAWL_PART_ANSWER
                            ? "{\"type\":\"output_text\",\"annotations\":[],\"text\":"
                            : "{\"type\":\"reasoning_text\",\"text\":");
    format_write_text(out, text);
    buf_add_char(out, '}');
}

/* An item begins empty. Only the last can have been cut short, by a limit or by a failure. */
static void write_item(struct buf *out, const struct reply *r, size_t i, bool is_done) {
    const struct api_choice *c = r->choices;
    const struct api_item *item = &c->items[i];
    const bool is_whole = i + 1 < c->n_items || (c->stats && !choice_is_cut(c));
    buf_add_string(out, "{\"id\":");
    write_item_id(out, r, i);
    write_string(out, ",\"status\":",
                 !is_done   ? "in_progress"
                 : is_whole ? "completed"
                            : "incomplete");

    if (item->kind == PAWL_PART_CALL) {
        buf_add_string(out, ",\"type\":\"function_call\",\"call_id\":");
        format_write_id(out, "call_", r, 0, i);
        write_name(out, r, item);
        buf_add_string(out, ",\"arguments\":");
        format_write_text(out, is_done ? &item->text : &no_text);
        buf_add_char(out, '}');
        return;
    }
    buf_add_string(out, item->kind == PAWL_PART_ANSWER
                            ? ",\"type\":\"message\",\"role\":\"assistant\",\"content\":["
                            : ",\"type\":\"reasoning\",\"summary\":[],\"content\":[");
    if (is_done) write_part(out, item->kind, &item->text);
    buf_add_string(out, "]}");
}

/* ---- The response ---- */

/* Leaves the object open. */
static void write_response(struct buf *out, const struct reply *r, const char *status,
                           size_t n_items) {
    const struct responses_notes *notes = r->request->for_format;
    buf_printf(out, "{\"id\":\"%s\",\"object\":\"response\",\"created_at\":%lld,\"model\":", r->id,
               r->created_at);
    format_write_model(out, r);
    buf_add_string(out, notes->settings);
    buf_printf(out, ",\"status\":\"%s\",\"output\":[", status);
    for (size_t i = 0; i < n_items; i++) {
        if (i) buf_add_char(out, ',');
        write_item(out, r, i, true);
    }
    buf_add_char(out, ']');
}

static void write_whole(struct buf *out, struct reply *r) {
    const struct api_choice *c = r->choices;
    const struct usage *u = &r->usage;
    write_response(out, r, choice_is_cut(c) ? "incomplete" : "completed", c->n_items);
    buf_printf(out, ",\"error\":null,\"incomplete_details\":%s",
               choice_is_cut(c) ? "{\"reason\":\"max_output_tokens\"}" : "null");
    if (choice_cut_cause(c)) write_string(out, ",\"stop_cause\":", choice_cut_cause(c));
    buf_printf(out,
               ",\"usage\":{\"input_tokens\":%lld,\"output_tokens\":%lld,\"total_tokens\":%lld,"
               "\"input_tokens_details\":{\"cached_tokens\":%lld,\"cache_write_tokens\":0},"
               "\"output_tokens_details\":{\"reasoning_tokens\":%lld}}",
               u->n_prompt_tokens, u->n_reply_tokens, u->n_prompt_tokens + u->n_reply_tokens,
               u->n_cached_tokens, u->n_reasoning_tokens);
    usage_write_timings(out, u);
    buf_add_char(out, '}');
}

/* ---- Streams ---- */

static void begin_event(struct buf *out, struct reply *r, const char *type) {
    format_begin_event(out, type);
    buf_printf(out, ",\"sequence_number\":%lld", r->n_frames++);
}

static void write_item_event(struct buf *out, struct reply *r, size_t i, bool is_done) {
    begin_event(out, r, is_done ? "response.output_item.done" : "response.output_item.added");
    buf_printf(out, ",\"output_index\":%zu,\"item\":", i);
    write_item(out, r, i, is_done);
    format_end_event(out);
}

/* Up to the value of `member`. */
static void begin_content_event(struct buf *out, struct reply *r, size_t i, const char *type,
                                const char *member) {
    begin_event(out, r, type);
    buf_add_string(out, ",\"item_id\":");
    write_item_id(out, r, i);
    buf_printf(out, ",\"output_index\":%zu", i);
    if (r->choices->items[i].kind != PAWL_PART_CALL) buf_add_string(out, ",\"content_index\":0");
    buf_printf(out, ",\"%s\":", member);
}

static void write_part_event(struct buf *out, struct reply *r, size_t i, bool is_done) {
    const struct api_item *item = &r->choices->items[i];
    if (item->kind == PAWL_PART_CALL) return;
    begin_content_event(
        out, r, i, is_done ? "response.content_part.done" : "response.content_part.added", "part");
    write_part(out, item->kind, is_done ? &item->text : &no_text);
    format_end_event(out);
}

static const struct text_events {
    const char *delta, *done, *whole;
} text_events[] = {
    [PAWL_PART_ANSWER] = {"response.output_text.delta", "response.output_text.done", "text"},
    [PAWL_PART_REASONING] = {"response.reasoning_text.delta", "response.reasoning_text.done",
                             "text"},
    [PAWL_PART_CALL] = {"response.function_call_arguments.delta",
                        "response.function_call_arguments.done", "arguments"},
};

static void begin_item(struct buf *out, struct reply *r, size_t i) {
    write_item_event(out, r, i, false);
    write_part_event(out, r, i, false);
}

static void grow_item(struct buf *out, struct reply *r, size_t i, struct pawl_text piece) {
    const enum pawl_part_kind kind = r->choices->items[i].kind;
    begin_content_event(out, r, i, text_events[kind].delta, "delta");
    json_write_string(out, piece.data, piece.n_bytes);
    if (kind == PAWL_PART_ANSWER) buf_add_string(out, ",\"logprobs\":[]");
    format_end_event(out);
}

static void end_item(struct buf *out, struct reply *r, size_t i) {
    const struct api_item *item = &r->choices->items[i];
    begin_content_event(out, r, i, text_events[item->kind].done, text_events[item->kind].whole);
    format_write_text(out, &item->text);
    if (item->kind == PAWL_PART_ANSWER) buf_add_string(out, ",\"logprobs\":[]");
    if (item->kind == PAWL_PART_CALL) write_name(out, r, item); /* which older clients require */
    format_end_event(out);
    write_part_event(out, r, i, true);
    write_item_event(out, r, i, true);
}

static void write_progress(struct buf *out, struct reply *r, const char *type) {
    begin_event(out, r, type);
    buf_add_string(out, ",\"response\":");
    write_response(out, r, "in_progress", 0);
    buf_add_char(out, '}');
    format_end_event(out);
}

/* A comment would not do: it leaves Codex's idle timer running. */
static void write_heartbeat(struct buf *out, struct reply *r) {
    if (!r->n_frames) write_progress(out, r, "response.created");
    write_progress(out, r, "response.in_progress");
}

static void write_news(struct buf *out, struct reply *r, int index,
                       const struct pawl_event *event) {
    static const struct item_frames frames = {begin_item, grow_item, end_item};
    if (!r->n_frames) write_heartbeat(out, r);
    format_write_items(out, r, &frames);
    if (event->kind != PAWL_EVENT_END) return;
    begin_event(out, r,
                choice_is_cut(&r->choices[index]) ? "response.incomplete" : "response.completed");
    buf_add_string(out, ",\"response\":");
    write_whole(out, r);
    format_end_event(out);
}

static const char *failure_code(int status) {
    if (status == 429) return "rate_limit_exceeded";
    return status < 500 ? "invalid_prompt" : "server_error";
}

static void write_failure(struct buf *out, struct reply *r, int status,
                          const struct pawl_error *error) {
    begin_event(out, r, "response.failed");
    buf_add_string(out, ",\"response\":");
    write_response(out, r, "failed", r->choices->n_items);
    write_string(out, ",\"error\":{\"code\":", failure_code(status));
    write_string(out, ",\"message\":", error->message);
    buf_add_string(out, "}}");
    format_end_event(out);
}

const struct api_format responses_format = {
    .id_prefix = "resp_",
    .write_whole = write_whole,
    .write_news = write_news,
    .write_heartbeat = write_heartbeat,
    .write_failure = write_failure,
};
