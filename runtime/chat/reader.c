#include "runtime/chat/reader.h"

#include "base/text.h"
#include "base/utf8.h"
#include "base/util.h"

enum { USUAL_TOKEN_BYTES = 256 };

#define LENGTH(literal) (sizeof(literal) - 1)

/* ---- Text ---- */

/* With `at_end`, what may begin a stop string goes out too. */
static void send_answer(struct reader *r, bool at_end) {
    stops_add(&r->stops, r->answer.data, r->answer.n_bytes, r->may_stop, at_end);
    buf_truncate(&r->answer, 0);
    parts_add(&r->parts, PAWL_PART_ANSWER, r->stops.text.data, r->stops.n_ready);
    if (r->stops.found >= 0) r->stop = PAWL_STOP_STRING;
}

static void put(struct reader *r, const char *text, size_t n_bytes) {
    if (r->section.kind == PAWL_PART_ANSWER)
        buf_add(&r->answer, text, n_bytes);
    else
        parts_add(&r->parts, PAWL_PART_REASONING, text, n_bytes);
}

/* The whitespace that was held frames nothing, but for line breaks between a tag and the first
 * text. Indentation stays. */
static void put_space(struct reader *r) {
    const bool is_leading = r->section.follows_tag && !r->section.has_text;
    const size_t n_framing = is_leading ? strspn(buf_text(&r->space), "\n") : 0;
    put(r, buf_text(&r->space) + n_framing, r->space.n_bytes - n_framing);
    buf_truncate(&r->space, 0);
    r->section.has_text = true;
    r->section.follows_tag = false;
}

static bool has_tags(const struct reader *r) { return r->tags->open[0] != '\0'; }

static bool may_open_call(const struct reader *r) {
    const struct reader_options *o = &r->options;
    if (!o->tools || o->format == TOOL_FORMAT_NONE) return false;
    if (r->section.kind == PAWL_PART_REASONING) return has_tags(r) && !o->call_must_follow;
    return !r->section.has_text || (has_tags(r) && !o->answer_is_json);
}

static void put_text(struct reader *r, const char *text, size_t n_bytes) {
    for (const char *c = text; c < text + n_bytes; c++) {
        if (r->options.answer_is_json && r->section.kind == PAWL_PART_ANSWER &&
            !r->section.has_text && text_is_space(*c))
            continue;
        const bool may_frame = may_open_call(r) || (*c == '\n' && r->section.follows_tag) ||
                               r->section.kind == PAWL_PART_REASONING;
        if (may_frame && text_is_space(*c)) {
            buf_add_char(&r->space, *c);
            continue;
        }
        put_space(r);
        put(r, c, 1);
    }
}

/* ---- Calls ---- */

static void enter_call(struct reader *r) {
    r->section.is_in_call = true;
    r->section.n_open_matched = 0;
    r->is_call_sent = false;
    r->n_arguments_sent = 0;
    r->n_call_tokens = 1;
}

static void open_call(struct reader *r) {
    /* Only a tag in the answer shows by itself that the model means to call. */
    tool_call_start(&r->call, r->section.kind == PAWL_PART_REASONING || !has_tags(r));
    enter_call(r);
}

/* In reasoning, only a call's end shows that it was more than a mention. */
static void send_call(struct reader *r) {
    const struct tool_call *c = &r->call;
    if (!(r->section.kind == PAWL_PART_REASONING ? c->is_complete : c->is_sure)) return;
    if (!r->is_call_sent) {
        send_answer(r, true);
        if (r->stop) return;
        parts_add(&r->parts, PAWL_PART_CALL, c->name.data, c->name.n_bytes);
        r->is_call_sent = true;
    }
    parts_add(&r->parts, PAWL_PART_ARGUMENTS, buf_text(&c->arguments) + r->n_arguments_sent,
              c->arguments.n_bytes - r->n_arguments_sent);
    r->n_arguments_sent = c->arguments.n_bytes;
}

/* Counts the call, whose name it spoils, and returns how often the reply has made it. */
static json_int_t count_repeat(struct reader *r) {
    struct buf *key = &r->call.name;
    buf_add(key, r->call.arguments.data, r->call.arguments.n_bytes);
    const json_int_t n = json_integer_value(json_object_get(r->call_counts, buf_text(key))) + 1;
    key->failed |= json_object_set_new_nocheck(r->call_counts, buf_text(key), json_integer(n)) != 0;
    return n;
}

static void count_call(struct reader *r) {
    r->n_calls++;
    if (r->options.single_call)
        r->stop = PAWL_STOP_END_TOKEN;
    else if (r->options.max_call_repeats && count_repeat(r) > r->options.max_call_repeats)
        r->stop = PAWL_STOP_CALL_REPEATS;
}

/* Text that is no call. Only its last bytes can begin another, so that none is read twice. */
static void give_back(struct reader *r, const char *text, size_t n_bytes) {
    const char *tag = r->tags->open;
    size_t n_open = has_tags(r) ? min_size(n_bytes, strlen(tag) - 1) : 0;
    while (n_open && memcmp(text + n_bytes - n_open, tag, n_open) != 0) n_open--;
    put_text(r, text, n_bytes - n_open);
    if (may_open_call(r))
        r->section.n_open_matched = n_open;
    else
        put_text(r, tag, n_open);
}

/* Returns whether the call is an item of a list, which is still to be read to its end. */
static bool close_one(struct reader *r, bool is_cut) {
    const struct tool_call *c = &r->call;
    if (is_cut) tool_call_cut(&r->call);
    send_call(r);
    r->section.is_in_call = false;
    if (r->stop) return false;
    if (c->is_complete || (is_cut && r->is_call_sent)) {
        buf_truncate(&r->space, 0);
        r->section.follows_tag = true;
        if (!c->is_complete) return false;
        count_call(r);
        if (r->tags->hold_list) return !r->stop;
    } else if (!c->goes_on) {
        put_text(r, r->tags->open, strlen(r->tags->open));
    }
    if (!r->stop) give_back(r, buf_text(&c->text) + c->n_used, c->text.n_bytes - c->n_used);
    return false;
}

/* `is_cut` if the text has run out, rather than the call ended or gone wrong. */
static void close_call(struct reader *r, bool is_cut) {
    while (close_one(r, is_cut)) {
        enter_call(r);
        if (tool_call_go_on(&r->call) && !is_cut) return;
    }
}

/* ---- Sections ---- */

static void put_open_matched(struct reader *r) {
    put_text(r, r->tags->open, r->section.n_open_matched);
    r->section.n_open_matched = 0;
}

static void take(struct reader *r, char c) {
    struct reader_section *s = &r->section;
    const char *tag = r->tags->open;
    if (c != tag[s->n_open_matched]) put_open_matched(r);
    if (!s->is_in_call && !has_tags(r) && c == '{' && may_open_call(r)) open_call(r);

    if (s->is_in_call) {
        if (!tool_call_take(&r->call, c)) close_call(r, false);
    } else if (has_tags(r) && c == tag[s->n_open_matched] && may_open_call(r)) {
        if (!tag[++s->n_open_matched]) open_call(r);
    } else {
        put_text(r, &c, 1);
    }
}

/* Reads the first n_bytes that are unread, but for an incomplete character unless `at_end`. */
static void read_bytes(struct reader *r, size_t n_bytes, bool at_end) {
    buf_truncate(&r->text, 0);
    buf_consume(&r->unread, utf8_repair(&r->text, r->unread.data, n_bytes, at_end));
    for (size_t i = 0; i < r->text.n_bytes && !r->stop; i++) take(r, r->text.data[i]);
}

static void begin_section(struct reader *r, enum pawl_part_kind kind, bool follows_tag) {
    r->section = (struct reader_section){.kind = kind, .follows_tag = follows_tag};
    buf_truncate(&r->space, 0);
}

static void end_section(struct reader *r) {
    if (r->section.is_in_call && !r->stop) close_call(r, true);
    if (r->stop) return;
    put_open_matched(r);
    if (r->section.follows_tag) return;
    if (r->section.kind == PAWL_PART_REASONING)
        while (r->space.n_bytes && r->space.data[r->space.n_bytes - 1] == '\n')
            buf_truncate(&r->space, r->space.n_bytes - 1);
    put_space(r);
}

/* ---- Replies ---- */

void reader_end(struct reader *r) {
    if (!r->stop) read_bytes(r, r->unread.n_bytes, true);
    end_section(r);
    send_answer(r, true);
}

void reader_add(struct reader *r, const char *bytes, size_t n_bytes, bool may_stop) {
    if (r->stop) return;
    r->may_stop = may_stop;
    r->n_call_tokens++;
    const struct thinking *t = &r->thinking;
    const bool was_unknown = t->phase == THINKING_UNKNOWN;
    const size_t n_answer = n_bytes - thinking_add(&r->thinking, bytes, n_bytes);
    buf_add(&r->unread, bytes, n_bytes);
    if (t->phase == THINKING_UNKNOWN || r->unread.failed) return;

    if (was_unknown && (t->phase == THINKING_REASONING || t->answer_at)) {
        buf_consume(&r->unread, strcspn(r->unread.data, "<") + LENGTH(THINKING_OPEN));
        begin_section(r, PAWL_PART_REASONING, true);
    }
    if (t->phase == THINKING_ANSWER && r->section.kind == PAWL_PART_REASONING) {
        read_bytes(r, r->unread.n_bytes - n_answer - LENGTH(THINKING_CLOSE), true);
        end_section(r);
        buf_consume(&r->unread, r->unread.n_bytes - n_answer);
        begin_section(r, PAWL_PART_ANSWER, true);
    }
    read_bytes(r, r->unread.n_bytes - (size_t)t->n_matched, t->n_matched > 0);
    if (r->section.is_in_call && !r->stop) send_call(r);
    send_answer(r, false);

    const int most = r->options.max_call_tokens;
    if (r->stop || !r->section.is_in_call || !most || r->n_call_tokens < most) return;
    reader_end(r);
    if (!r->stop) r->stop = PAWL_STOP_CALL_LENGTH;
}

bool reader_finish_parts(struct reader *r, struct pawl_error *err) {
    if (buf_check(&r->unread, err) && buf_check(&r->text, err) && buf_check(&r->answer, err) &&
        buf_check(&r->space, err) && buf_check(&r->stops.text, err) &&
        tool_call_check(&r->call, err))
        return parts_finish(&r->parts, err);
    parts_clear(&r->parts); /* they were read from a text with a gap */
    return false;
}

void reader_restart(struct reader *r) {
    parts_clear(&r->parts);
    stops_restart(&r->stops);
    buf_truncate(&r->unread, 0);
    buf_truncate(&r->answer, 0);
    json_object_clear(r->call_counts);
    r->thinking = r->options.thinking;
    r->n_calls = r->n_call_tokens = 0;
    r->stop = 0;
    const bool is_reasoning = r->thinking.phase == THINKING_REASONING;
    begin_section(r, is_reasoning ? PAWL_PART_REASONING : PAWL_PART_ANSWER, is_reasoning);
}

bool reader_init(struct reader *r, struct arena *arena, const struct reader_options *options,
                 const struct pawl_text stops[], size_t n_stops, struct pawl_error *err) {
    *r = (struct reader){.options = *options,
                         .tags = tool_format_tags(options->format),
                         .call = {.format = options->format, .tools = options->tools}};
    if (options->max_call_repeats && !(r->call_counts = json_object())) return error_no_memory(err);
    if (!stops_init(&r->stops, arena, stops, n_stops, err) || !parts_reserve(&r->parts, err))
        return false;
    buf_reserve(&r->unread, USUAL_TOKEN_BYTES);
    buf_reserve(&r->text, USUAL_TOKEN_BYTES);
    buf_reserve(&r->answer, USUAL_TOKEN_BYTES);
    reader_restart(r);
    return reader_finish_parts(r, err);
}

void reader_free(struct reader *r) {
    parts_free(&r->parts);
    stops_free(&r->stops);
    buf_free(&r->unread);
    buf_free(&r->text);
    buf_free(&r->answer);
    buf_free(&r->space);
    tool_call_free(&r->call);
    json_decref(r->call_counts);
}
