/* reader.h: turns a reply's bytes into its parts: reasoning, answer and tool calls.
 *
 * Invariants:
 *   1. Joined, the parts do not depend on how the bytes were divided among tokens. Only the limit
 *      on a call's tokens does.
 *   2. A part is never taken back, so text whose meaning is not yet known is held.
 *   3. Apart from tags, the whitespace that frames them, and what follows a stop, every byte of the
 *      reply is in some part.
 *   4. Time is linear in the reply's length. */
#ifndef RUNTIME_CHAT_READER_H
#define RUNTIME_CHAT_READER_H

#include "runtime/chat/parts.h"
#include "runtime/chat/stops.h"
#include "runtime/chat/thinking.h"
#include "runtime/chat/tool_call.h"

/* A zeroed struct reads plain text. */
struct reader_options {
    struct thinking thinking; /* before the first token */
    const json_t *tools;      /* borrowed for the reader's life; NULL if nothing is a call */
    enum tool_format format;
    bool answer_is_json;   /* tags within it are data */
    bool call_must_follow; /* a grammar forces a call after the reasoning, so none in it counts */
    bool single_call;      /* the reply ends with its first call */
    int max_call_tokens, max_call_repeats;
};

struct reader {
    struct parts parts; /* since the caller last cleared them */
    struct thinking thinking;
    struct stops stops;
    int n_calls;         /* that are complete */
    enum pawl_stop stop; /* not 0 once the text has ended the reply; it then takes no more */

    struct reader_options options;
    const struct tool_tags *tags;
    bool may_stop;
    struct buf unread; /* bytes that may be a tag around reasoning, or begin a character */
    struct buf text;   /* whole characters, on their way from there */
    struct buf answer; /* on its way to `stops` */

    /* The reasoning, and then the answer. */
    struct reader_section {
        enum pawl_part_kind kind;
        bool has_text;
        bool follows_tag;      /* one around reasoning, or a call's, with only whitespace since */
        size_t n_open_matched; /* bytes of the tag that opens calls */
        bool is_in_call;
    } section;
    struct buf space; /* whitespace that may turn out to frame a tag */

    struct tool_call call;
    bool is_call_sent;
    size_t n_arguments_sent;
    int n_call_tokens;
    json_t *call_counts; /* by name and arguments, under max_call_repeats */
};

/* reader_free accepts a zeroed struct, and one that this failed on. */
bool reader_init(struct reader *r, struct arena *arena, const struct reader_options *options,
                 const struct pawl_text stops[], size_t n_stops, struct pawl_error *err);
void reader_free(struct reader *r);

/* Goes back to having taken no bytes, and clears the parts. It keeps its memory. */
void reader_restart(struct reader *r);

/* Takes the bytes of one token, other than one that ends the reply. Unless `may_stop`, a stop
 * string that they complete is ordinary text. */
void reader_add(struct reader *r, const char *bytes, size_t n_bytes, bool may_stop);

/* The reply is over, so nothing is held any longer. Calling it again does nothing. */
void reader_end(struct reader *r);

/* Makes r->parts ready to send. Fails if memory has been short in any call so far. */
bool reader_finish_parts(struct reader *r, struct pawl_error *err);

#endif
