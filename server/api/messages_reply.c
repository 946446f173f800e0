/* messages_reply.c: the reply of POST /v1/messages: a message, or the events that build one. */
#include "server/api/messages.h"

#include "server/api/errors.h"

/* Clients keep a thinking block only if it has a signature. Nothing checks this one. */
#define SIGNATURE "\"unsigned\""

/* ---- Blocks ---- */

/* The arguments of a call that was cut short are no JSON, so they go as text, under the name that a
 * template is shown them by. A client that checks them then cannot take the call for a whole one.
 */
static void write_input(struct buf *out, const struct buf *arguments) {
    struct pawl_error err;
    json_t *value = json_parse(buf_text(arguments), arguments->n_bytes, &err);
    if (json_is_object(value)) {
        buf_add(out, arguments->data, arguments->n_bytes);
    } else {
        buf_add_string(out, "{\"malformed_arguments\":");
        format_write_text(out, arguments);
        buf_add_char(out, '}');
    }
    out->failed |= !value && err.status == PAWL_NO_MEMORY;
    json_decref(value);
}

/* In a stream it is empty, and deltas fill it. */
static void write_block(struct buf *out, const struct reply *r, size_t i) {
    static const struct buf no_text;
    const struct api_item *item = &r->choices->items[i];
    const struct buf *text = r->request->stream ? &no_text : &item->text;
    if (item->kind == PAWL_PART_CALL) {
        buf_add_string(out, "{\"type\":\"tool_use\",\"id\":");
        format_write_id(out, "toolu_", r, 0, i);
        buf_add_string(out, ",\"name\":");
        format_write_text(out, &item->name);
        buf_add_string(out, ",\"input\":");
        if (r->request->stream)
            buf_add_string(out, "{}");
        else
            write_input(out, text);
    } else if (item->kind == PAWL_PART_REASONING) {
        buf_printf(out, "{\"type\":\"thinking\",\"signature\":%s,\"thinking\":",
                   r->request->stream ? "\"\"" : SIGNATURE);
        format_write_text(out, text);
    } else {
        buf_add_string(out, "{\"type\":\"text\",\"text\":");
        format_write_text(out, text);
    }
    buf_add_char(out, '}');
}

/* ---- The message ---- */

/* Anthropic's clients make an input of half a call's JSON, and run it if the reason is tool_use. */
static const char *cut_cause(const struct api_choice *c) {
    const bool has_broken_call = c->stats->n_tool_calls < c->n_calls;
    return has_broken_call && !choice_is_cut(c) ? "malformed_tool_call" : choice_cut_cause(c);
}

static void write_stop(struct buf *out, const struct reply *r) {
    const struct api_choice *c = r->choices;
    if (!c->n_calls && c->stats->stop == PAWL_STOP_STRING) {
        const struct pawl_text stop = r->request->options.stop[c->stats->stop_index];
        buf_add_string(out, "\"stop_reason\":\"stop_sequence\",\"stop_sequence\":");
        json_write_string(out, stop.data, stop.n_bytes);
        return;
    }
    const char *cause = cut_cause(c), *reason = c->n_calls ? "tool_use" : "end_turn";
    if (cause || choice_is_cut(c)) reason = "max_tokens";
    buf_printf(out, "\"stop_reason\":\"%s\",\"stop_sequence\":null", reason);
    if (cause) buf_printf(out, ",\"stop_cause\":\"%s\"", cause);
}

/* Here the three counts of input add up to the prompt. */
static void write_usage(struct buf *out, const struct usage *u) {
    buf_printf(out,
               ",\"usage\":{\"input_tokens\":%lld,\"cache_read_input_tokens\":%lld,"
               "\"cache_creation_input_tokens\":0,\"output_tokens\":%lld,"
               "\"output_tokens_details\":{\"thinking_tokens\":%lld}}",
               u->n_prompt_tokens - u->n_cached_tokens, u->n_cached_tokens, u->n_reply_tokens,
               u->n_reasoning_tokens);
}

/* Up to the first block. */
static void write_opening(struct buf *out, const struct reply *r) {
    buf_printf(out, "{\"id\":\"%s\",\"type\":\"message\",\"role\":\"assistant\",\"model\":", r->id);
    format_write_model(out, r);
    buf_add_string(out, ",\"content\":[");
}

static void write_whole(struct buf *out, struct reply *r) {
    write_opening(out, r);
    for (size_t i = 0; i < r->choices->n_items; i++) {
        if (i) buf_add_char(out, ',');
        write_block(out, r, i);
    }
    buf_add_string(out, "],");
    write_stop(out, r);
    write_usage(out, &r->usage);
    usage_write_timings(out, &r->usage);
    buf_add_char(out, '}');
}

/* ---- Streams ---- */

static void write_bare_event(struct buf *out, const char *type) {
    format_begin_event(out, type);
    format_end_event(out);
}

static void begin_block_event(struct buf *out, const char *type, size_t i) {
    format_begin_event(out, type);
    buf_printf(out, ",\"index\":%zu", i);
}

static void begin_block(struct buf *out, struct reply *r, size_t i) {
    begin_block_event(out, "content_block_start", i);
    buf_add_string(out, ",\"content_block\":");
    write_block(out, r, i);
    format_end_event(out);
}

static void grow_block(struct buf *out, struct reply *r, size_t i, struct pawl_text piece) {
    static const char *const openings[] = {
        [PAWL_PART_ANSWER] = "{\"type\":\"text_delta\",\"text\":",
        [PAWL_PART_REASONING] = "{\"type\":\"thinking_delta\",\"thinking\":",
        [PAWL_PART_CALL] = "{\"type\":\"input_json_delta\",\"partial_json\":"};
    begin_block_event(out, "content_block_delta", i);
    buf_printf(out, ",\"delta\":%s", openings[r->choices->items[i].kind]);
    json_write_string(out, piece.data, piece.n_bytes);
    buf_add_char(out, '}');
    format_end_event(out);
}

static void end_block(struct buf *out, struct reply *r, size_t i) {
    if (r->choices->items[i].kind == PAWL_PART_REASONING) {
        begin_block_event(out, "content_block_delta", i);
        buf_add_string(out,
                       ",\"delta\":{\"type\":\"signature_delta\",\"signature\":" SIGNATURE "}");
        format_end_event(out);
    }
    begin_block_event(out, "content_block_stop", i);
    format_end_event(out);
}

static void start_once(struct buf *out, struct reply *r) {
    if (r->choices->has_chunk) return;
    r->choices->has_chunk = true;
    format_begin_event(out, "message_start");
    buf_add_string(out, ",\"message\":");
    write_opening(out, r);
    buf_add_string(out, "],\"stop_reason\":null,\"stop_sequence\":null");
    write_usage(out, &r->usage);
    buf_add_char(out, '}');
    format_end_event(out);
}

static void write_news(struct buf *out, struct reply *r, int index,
                       const struct pawl_event *event) {
    static const struct item_frames frames = {begin_block, grow_block, end_block};
    (void)index;
    start_once(out, r);
    format_write_items(out, r, &frames);
    if (event->kind != PAWL_EVENT_END) return;

    format_begin_event(out, "message_delta");
    buf_add_string(out, ",\"delta\":{");
    write_stop(out, r);
    buf_add_char(out, '}');
    write_usage(out, &r->usage);
    usage_write_timings(out, &r->usage);
    format_end_event(out);
    write_bare_event(out, "message_stop");
}

static void write_heartbeat(struct buf *out, struct reply *r) {
    start_once(out, r);
    write_bare_event(out, "ping");
}

static void write_failure(struct buf *out, struct reply *r, int status,
                          const struct pawl_error *error) {
    (void)r;
    buf_add_string(out, "event: error\ndata: ");
    api_write_anthropic_error(out, status, error);
    buf_add_string(out, "\n\n");
}

const struct api_format messages_format = {
    .id_prefix = "msg_",
    .write_whole = write_whole,
    .write_news = write_news,
    .write_heartbeat = write_heartbeat,
    .write_failure = write_failure,
};
