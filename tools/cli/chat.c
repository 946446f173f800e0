#include "tools/cli/chat.h"

#include "base/log.h"
#include "base/util.h"
#include "tools/cli/input.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    PASTE_GAP_MS = 20,     /* lines that come faster than this are one message */
    TERMINAL_LINE = 4096,  /* the terminal driver drops what is typed beyond this */
    REPLY_ROOM_DIVISOR = 4 /* old turns give way, to keep this part of the context for the reply */
};

static volatile sig_atomic_t interrupt_fd;

static void on_interrupt(int signal_number) {
    (void)signal_number;
    const int saved_errno = errno;
    eventfd_write(interrupt_fd, 1);
    errno = saved_errno;
}

enum key_event { KEY_LINE, KEY_SILENCE, KEY_INTERRUPT, KEY_END };

/* Waits up to timeout_ms (-1: for ever), and appends a line that comes. */
static enum key_event read_line(struct buf *message, int wake_fd, int timeout_ms) {
    struct pollfd fds[] = {{.fd = wake_fd, .events = POLLIN},
                           {.fd = STDIN_FILENO, .events = POLLIN}};
    int n_ready;
    do n_ready = poll(fds, COUNT_OF(fds), timeout_ms);
    while (n_ready < 0 && errno == EINTR);
    if (n_ready == 0) return KEY_SILENCE;
    eventfd_t n_wakes;
    if (eventfd_read(wake_fd, &n_wakes) == 0) return KEY_INTERRUPT;

    char line[TERMINAL_LINE];
    const ssize_t n_bytes = read(STDIN_FILENO, line, sizeof line);
    if (n_bytes <= 0) return KEY_END;
    if (n_bytes == TERMINAL_LINE)
        log_warning("the terminal keeps only %d bytes of a line; pipe a longer text in",
                    TERMINAL_LINE - 1);
    buf_add(message, line, (size_t)n_bytes);
    return KEY_LINE;
}

/* Returns false if the input has ended. There may be a last message even then. */
static bool read_message(struct buf *message, int wake_fd) {
    buf_truncate(message, 0);
    fputs("> ", stderr);
    enum key_event event = read_line(message, wake_fd, -1);
    while (event == KEY_LINE) {
        const bool continued = input_drop_ending(message, "\\\n");
        if (continued) {
            buf_add_char(message, '\n');
            fputs(". ", stderr);
        }
        event = read_line(message, wake_fd, continued ? -1 : PASTE_GAP_MS);
    }
    if (event == KEY_INTERRUPT) {
        buf_truncate(message, 0);
        fputs("\nCtrl-D leaves.\n", stderr);
    }
    if (event == KEY_END) fputc('\n', stderr);
    input_drop_ending(message, "\n");
    return event != KEY_END;
}

/* Moves history->first on until the prompt leaves room for a reply, or no old turn is left. */
static bool fit_prompt(const struct replier *r, struct pawl_tokens *prompt,
                       struct reply_history *history, const struct buf *message,
                       struct pawl_error *err) {
    const size_t context = (size_t)pawl_engine_info(r->engine)->context;
    size_t room = context / REPLY_ROOM_DIVISOR;
    if (r->sampling.max_tokens >= 0) room = min_size(room, (size_t)r->sampling.max_tokens);
    while (reply_tokenize(r, prompt, *history, message, err)) {
        if (prompt->n_ids + max_size(1, room) <= context) return true;
        if (history->first == json_array_size(history->turns)) return true;
        history->first += 2;
        pawl_free(prompt->ids);
        *prompt = (struct pawl_tokens){0};
    }
    return false;
}

static json_t *string_of(const struct buf *text) {
    return json_stringn_nocheck(buf_text(text), text->n_bytes);
}

/* Whether old reasoning is shown to the model again is for the template to say. */
static bool remember(json_t *turns, const struct buf *message, const struct reply_texts *reply,
                     struct pawl_error *err) {
    json_t *both =
        json_pack("[{ss so} {ss so so}]", "role", "user", "content", string_of(message), "role",
                  "assistant", "content", string_of(&reply->answer), "reasoning_content",
                  reply->reasoning.n_bytes ? string_of(&reply->reasoning) : json_null());
    const bool ok = json_array_extend(turns, both) == 0;
    json_decref(both);
    return ok || error_no_memory(err);
}

/* A message that is too long even by itself is refused, and changes nothing. */
static bool answer(const struct replier *r, json_t *turns, const struct buf *message,
                   struct pawl_error *err) {
    struct reply_history history = {turns, 0};
    struct pawl_tokens prompt = {0};
    struct reply_texts reply = {0};
    bool ok = fit_prompt(r, &prompt, &history, message, err);
    const int context = pawl_engine_info(r->engine)->context;
    if (ok && prompt.n_ids >= (size_t)context) {
        log_warning("that message makes a prompt of %zu tokens, too long for the context of %d; "
                    "it was not sent",
                    prompt.n_ids, context);
    } else if (ok) {
        if (history.first > 0)
            log_info("the context is full, so the oldest %zu messages are forgotten",
                     history.first);
        for (size_t i = 0; i < history.first; i++) json_array_remove(turns, 0);
        ok = reply_stream(r, &reply, &prompt, err) &&
             (r->raw || remember(turns, message, &reply, err));
        fputc('\n', stderr);
    }
    pawl_free(prompt.ids);
    reply_texts_free(&reply);
    return ok;
}

bool chat_at_terminal(const struct replier *r, struct pawl_error *err) {
    interrupt_fd = r->wake_fd;
    const struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    struct sigaction before;
    sigaction(SIGINT, &action, &before);
    fputs("Ctrl-C stops a reply, /clear starts afresh, Ctrl-D leaves. End a line with \\ to go "
          "on.\n",
          stderr);

    json_t *turns = json_array();
    struct buf message = {0};
    bool ok = true;
    for (bool more = true; ok && more;) {
        more = read_message(&message, r->wake_fd);
        const char *text = buf_text(&message);
        if (!buf_check(&message, err))
            ok = false;
        else if (strcmp(text, "/clear") == 0)
            json_array_clear(turns);
        else if (text[strspn(text, " \t\n")])
            ok = answer(r, turns, &message, err);
    }
    buf_free(&message);
    json_decref(turns);
    sigaction(SIGINT, &before, NULL);
    return ok;
}
