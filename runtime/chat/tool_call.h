/* tool_call.h: reads one tool call, a byte at a time, into a name and the JSON text of its
 * arguments.
 *
 * Invariants:
 *   1. Once is_sure, the name stands and the arguments only grow, so both may be sent.
 *   2. Once is_complete, the arguments are a JSON object. Only closing marks remain to be read. */
#ifndef RUNTIME_CHAT_TOOL_CALL_H
#define RUNTIME_CHAT_TOOL_CALL_H

#include "runtime/chat/python_scan.h"
#include "runtime/chat/tool_format.h"

#include <jansson.h>

enum { CALL_MAX_NAME_BYTES = 1024 }; /* of a tool, or of an argument outside JSON */

enum call_state {
    CALL_BEFORE_LIST,
    CALL_AFTER_ITEM, /* of a list */
    CALL_AFTER_COMMA,
    CALL_START,
    CALL_NAME, /* in XML only */
    CALL_KEY,
    CALL_BEFORE_VALUE,
    CALL_VALUE,
    CALL_AFTER_QUOTE, /* in Python only */
    CALL_BETWEEN,
    CALL_CLOSING, /* only the closing tag is to come */
    CALL_ENDED,
};

/* Set the first two members of a zeroed struct, and it serves for any number of calls. */
struct tool_call {
    enum tool_format format;
    const json_t *tools;

    struct buf name, arguments;
    struct buf text; /* all that it has taken */
    size_t n_used;   /* of that, the bytes up to the last of a complete call or its list */
    bool is_sure;    /* it is complete, or has come to a string, which may be long */
    bool is_complete;
    bool goes_on; /* with the list of an earlier call, so it has no opening tag of its own */

    /* For the readers of the formats. */
    bool must_be_known;
    const json_t *tool; /* NULL if `tools` lacks it */
    enum call_state state;
    size_t mark; /* where in `text` the bytes begin whose meaning is not yet known */
    struct buf key, scanned;
    struct json_scan scan;
    struct xml_value {
        enum { XML_NO_VALUE, XML_STRING, XML_TYPED } kind; /* XML_TYPED, while it may be JSON */
        unsigned types;
        size_t start, end; /* in `text`, so far */
        bool is_inline;    /* no line break came before it, so none need come after */
    } value;
    struct python_call {
        struct python_scan scan;
        size_t n_read;       /* of `text` */
        bool has_bare_quote; /* within the string at hand */

        /* What has come since a quote that may close that string. */
        enum python_sequel {
            SEQUEL_ANY,
            SEQUEL_KEY,
            SEQUEL_CALL_END,
            SEQUEL_NAME,
            SEQUEL_LIST_END
        } sequel;
    } python;
    struct buf rest; /* of `text`, on its way from one call of a list to the next */
};

/* Fails for a tool whose name could not be read back from a call in that format. */
bool tool_call_check_name(enum tool_format format, const json_t *tool, struct pawl_error *err);

/* Begins after the opening tag, or in Llama 3's format before the first brace. With
 * `must_be_known`, a call of a tool that is not in `tools` is malformed. */
void tool_call_start(struct tool_call *c, bool must_be_known);
void tool_call_free(struct tool_call *c);

/* Returns false when it wants no more: the call has ended, or the text is none. */
bool tool_call_take(struct tool_call *c, char byte);

/* After a complete call of a list, begins on what follows it: another call, or the list's end. It
 * takes the bytes that were left unused, and returns as tool_call_take does. */
bool tool_call_go_on(struct tool_call *c);

/* The text ends here. Adds what was held back to the arguments of a call that is not complete. */
void tool_call_cut(struct tool_call *c);

bool tool_call_check(const struct tool_call *c, struct pawl_error *err);

/* ---- Between tool_call.c and the formats ---- */

/* Each of the first three reads the last byte of c->text. */
bool tool_call_take_xml(struct tool_call *c, char byte);
bool tool_call_take_json(struct tool_call *c, char byte);
bool tool_call_take_python(struct tool_call *c);
void tool_call_cut_xml(struct tool_call *c);
void tool_call_cut_python(struct tool_call *c);

enum tool_call_match { CALL_MISMATCH, CALL_PREFIX, CALL_MATCH };

/* Compares the text from c->mark on with a tag. */
enum tool_call_match tool_call_match(const struct tool_call *c, const char *tag);

/* Moves c->mark past the last byte if that is whitespace before a tag, and says whether it did. */
bool tool_call_skip_space(struct tool_call *c);

/* Looks c->name up, and says whether a call may have it. */
bool tool_call_accept_name(struct tool_call *c);

/* Notes that all the text so far belongs to a complete call, and goes to `next`. */
void tool_call_complete(struct tool_call *c, enum call_state next);

#endif
