#include "tools/cli/reply.h"

#include "base/clock.h"
#include "base/log.h"
#include "server/api/trace.h"
#include "tools/cli/output.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void add_message(struct buf *array, const char *role, const char *text, size_t n_bytes) {
    buf_printf(array, "%c{\"role\":\"%s\",\"content\":", array->n_bytes ? ',' : '[', role);
    json_write_string(array, text, n_bytes);
    buf_add_char(array, '}');
}

bool reply_tokenize(const struct replier *r, struct pawl_tokens *out, struct reply_history history,
                    const struct buf *message, struct pawl_error *err) {
    if (r->raw)
        return pawl_tokenize(r->engine, out, buf_text(message), message->n_bytes,
                             PAWL_TEXT_ADD_SPECIAL | PAWL_TEXT_CONTROL, err);
    struct buf messages = {0};
    if (r->system) add_message(&messages, "system", r->system, strlen(r->system));
    for (size_t i = history.first; i < json_array_size(history.turns); i++) {
        buf_add_char(&messages, messages.n_bytes ? ',' : '[');
        json_write(&messages, json_array_get(history.turns, i));
    }
    add_message(&messages, "user", buf_text(message), message->n_bytes);
    buf_add_char(&messages, ']');

    struct pawl_chat chat;
    pawl_chat_init(&chat, sizeof chat);
    chat.messages = messages.data;
    chat.template_kwargs = r->template_kwargs;
    const bool ok = buf_check(&messages, err) && pawl_tokenize_chat(r->engine, out, &chat, err);
    buf_free(&messages);
    return ok;
}

void reply_texts_free(struct reply_texts *reply) {
    buf_free(&reply->reasoning);
    buf_free(&reply->answer);
}

/* Written by the engine's thread, and read after END. */
struct stream {
    struct reply_texts *reply;
    size_t n_reasoning_printed, n_answer_printed;
    bool is_held; /* until END */
    int wake_fd;
    int write_errno;
    double sendable_ms, written_ms; /* around the first write */
    struct pawl_stats stats;
};

/* Each piece is dimmed by itself, so that a signal cannot leave the terminal so. */
static void print_reasoning(struct stream *s, bool is_end) {
    const struct buf *text = &s->reply->reasoning;
    if (text->n_bytes > s->n_reasoning_printed) {
        const bool dims = isatty(STDERR_FILENO);
        if (dims) fputs("\x1b[2m", stderr);
        output_text(stderr, text->data + s->n_reasoning_printed,
                    text->n_bytes - s->n_reasoning_printed);
        if (dims) fputs("\x1b[22m", stderr);
        s->n_reasoning_printed = text->n_bytes;
    }
    if (text->n_bytes && !s->n_answer_printed && (is_end || s->reply->answer.n_bytes))
        fputs("\n\n", stderr);
}

static void print_event(void *user, const struct pawl_event *event) {
    struct stream *s = user;
    struct buf *reasoning = &s->reply->reasoning, *answer = &s->reply->answer;
    const bool is_end = event->kind == PAWL_EVENT_END;
    if (is_end) s->stats = *event->stats;
    if (event->kind == PAWL_EVENT_REWIND) {
        buf_truncate(reasoning, 0);
        buf_truncate(answer, 0);
    }
    for (int i = 0; i < event->n_parts; i++) {
        const struct pawl_part *part = &event->parts[i];
        buf_add(part->kind == PAWL_PART_REASONING ? reasoning : answer, part->text, part->n_bytes);
    }
    if (s->is_held && !is_end) return;

    if (!s->written_ms) s->sendable_ms = clock_ms();
    print_reasoning(s, is_end);
    output_text(stdout, buf_text(answer) + s->n_answer_printed,
                answer->n_bytes - s->n_answer_printed);
    s->n_answer_printed = answer->n_bytes;
    if (is_end) putchar('\n');
    if (fflush(stdout) != 0) s->write_errno = errno;
    if (!s->written_ms) s->written_ms = clock_ms();
    if (is_end || s->write_errno) eventfd_write(s->wake_fd, 1);
}

/* A request that was never submitted has no stop. */
static void log_trace(const struct stream *s, const struct pawl_tokens *prompt,
                      double submitted_ms) {
    const double arrived_ms = submitted_ms - prompt->tokenize_ms;
    trace_log(&(struct trace){.end = s->stats.stop ? pawl_stop_name(s->stats.stop) : "refused",
                              .is_detailed = true,
                              .tokenize_ms = prompt->tokenize_ms,
                              .usage = usage_sum(&s->stats, 1, 1),
                              .first_write_ms = s->written_ms - s->sendable_ms,
                              .first_byte_ms = s->written_ms ? s->written_ms - arrived_ms : 0,
                              .total_ms = clock_ms() - arrived_ms});
}

static double per_second(int n_tokens, double ms) { return ms > 0 ? 1000 * n_tokens / ms : 0; }

static void print_stats(const struct pawl_stats *s) {
    fprintf(stderr, "device       %s\n", s->device);
    fprintf(stderr, "stop reason  %s\n", pawl_stop_name(s->stop));
    fprintf(stderr, "tokens       %d in the prompt, %d in the reply\n", s->n_prompt_tokens,
            s->n_reply_tokens);
    fprintf(stderr, "cache        %d tokens matched, %d restored (%s), %d computed\n",
            s->n_matched_tokens, s->n_cached_tokens, s->cache_tier ? s->cache_tier : "none",
            s->n_computed_tokens);
    fprintf(stderr, "tokenise     %.2f ms\n", s->tokenize_ms);
    fprintf(stderr, "queue        %.2f ms\n", s->queue_ms);
    fprintf(stderr, "restore      %.2f ms\n", s->restore_ms);
    fprintf(
        stderr, "prefill      %.2f ms, %.1f tokens/s\n", s->prefill_ms,
        per_second(s->n_reply_tokens ? s->n_prompt_tokens - s->n_cached_tokens : 0, s->prefill_ms));
    fprintf(stderr, "decode       %.2f ms, %.1f tokens/s\n", s->decode_ms,
            per_second(s->n_reply_tokens - 1, s->decode_ms));
    fprintf(stderr, "rewinds      %d\n", s->n_rewinds);
    fprintf(stderr, "drafts       %d of %d accepted, in %d steps\n", s->n_drafts_accepted,
            s->n_drafts, s->n_verifies);
    fprintf(stderr, "drafting     %.2f ms\n", s->draft_ms);
    fprintf(stderr, "verifying    %.2f ms\n", s->verify_ms);
    fprintf(stderr, "sampling     %.2f ms\n", s->sampling_ms);
    fprintf(stderr, "callback     %.2f ms\n", s->callback_ms);
    fprintf(stderr, "first token  %.2f ms\n", s->first_token_ms);
    fprintf(stderr, "token gap    mean %.2f ms, p50 %.2f ms, p95 %.2f ms\n", s->gap_mean_ms,
            s->gap_p50_ms, s->gap_p95_ms);
}

static void report(const struct replier *r, const struct pawl_stats *stats) {
    if (stats->stop == PAWL_STOP_LENGTH && stats->n_reply_tokens != r->sampling.max_tokens)
        log_warning("the reply was cut at the end of the context, %d tokens; see --context",
                    pawl_engine_info(r->engine)->context);
    if (stats->stop == PAWL_STOP_REPETITION) log_warning("the reply was cut because it looped");
    if (stats->stop == PAWL_STOP_MAX_TIME)
        log_warning("the reply was cut at --max-time, %g s", r->sampling.max_time);
    if (r->print_stats) print_stats(stats);
}

bool reply_stream(const struct replier *r, struct reply_texts *reply,
                  const struct pawl_tokens *prompt, struct pawl_error *err) {
    struct stream stream = {
        .reply = reply, .is_held = r->sampling.repetition_rewinds > 0, .wake_fd = r->wake_fd};
    struct pawl_request_options options;
    pawl_request_options_init(&options, sizeof options);
    options.prompt = prompt;
    options.sampling = &r->sampling;
    options.rules = r->rules;
    options.stop = r->stop;
    options.n_stop = r->n_stop;
    if (r->breakers) {
        options.dry_sequence_breakers = r->breakers;
        options.n_dry_sequence_breakers = r->n_breakers;
    }
    options.callback = print_event;
    options.user = &stream;
    const double submitted_ms = clock_ms();
    struct pawl_request *request = pawl_submit(r->engine, &options, err);
    if (!request) {
        if (r->trace) log_trace(&stream, prompt, submitted_ms);
        return false;
    }

    /* END wakes us too, and after END a cancel does nothing. */
    struct pollfd wake = {.fd = r->wake_fd, .events = POLLIN};
    while (poll(&wake, 1, -1) < 0 && errno == EINTR) continue;
    pawl_request_cancel(request);
    const struct pawl_stats *stats = pawl_request_wait(request, err);
    const bool finished = stats != NULL;
    if (finished) report(r, stats);
    pawl_request_destroy(request);
    if (r->trace) log_trace(&stream, prompt, submitted_ms);

    eventfd_t n_wakes;
    eventfd_read(r->wake_fd, &n_wakes);
    if (finished && stream.write_errno)
        return error_set(err, PAWL_IO, "cannot write the output: %s", strerror(stream.write_errno));
    return finished && buf_check(&reply->reasoning, err) && buf_check(&reply->answer, err);
}
