/* reader: splits replies into their parts, with no model.
 *
 * Reads an object on stdin: "template", the source that says the format; "tools"; and "replies", an
 * array of texts. Prints an object with "format", and with "replies" as {"reasoning", "answer",
 * "calls", "n_complete"}, where a call is [name, arguments]. It fails if a reply that comes a byte
 * at a time reads otherwise than one that comes whole. */
#include "runtime/chat/reader.h"
#include "base/json.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>

static void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "%s\n", what);
    _Exit(1);
}

static void extend(json_t *string, const struct pawl_part *part) {
    struct buf text = {0};
    buf_add(&text, json_string_value(string), json_string_length(string));
    buf_add(&text, part->text, part->n_bytes);
    require(json_string_setn(string, buf_text(&text), text.n_bytes) == 0, "a broken part");
    buf_free(&text);
}

static json_t *read_reply(struct reader *r, const json_t *reply, size_t piece_bytes) {
    const size_t n_bytes = json_string_length(reply);
    reader_restart(r);
    for (size_t at = 0; at < n_bytes; at += piece_bytes)
        reader_add(r, json_string_value(reply) + at, min_size(piece_bytes, n_bytes - at), true);
    reader_end(r);
    struct pawl_error err;
    require(reader_finish_parts(r, &err), "no memory");

    json_t *calls = json_array();
    json_t *result = json_pack("{ss ss so si}", "reasoning", "", "answer", "", "calls", calls,
                               "n_complete", r->n_calls);
    for (const struct pawl_part *p = r->parts.items; p < r->parts.items + r->parts.n_items; p++) {
        if (p->kind == PAWL_PART_CALL) json_array_append_new(calls, json_pack("[ss]", "", ""));
        const json_t *call = json_array_get(calls, json_array_size(calls) - 1);
        extend(p->kind == PAWL_PART_ANSWER      ? json_object_get(result, "answer")
               : p->kind == PAWL_PART_REASONING ? json_object_get(result, "reasoning")
                                                : json_array_get(call, p->kind != PAWL_PART_CALL),
               p);
    }
    return result;
}

int main(void) {
    json_t *input = json_loadf(stdin, JSON_ALLOW_NUL, NULL);
    const char *source = json_string_value(json_object_get(input, "template"));
    require(source != NULL, "usage: reader < INPUT.json");
    const struct reader_options options = {.thinking.phase = THINKING_UNKNOWN,
                                           .tools = json_object_get(input, "tools"),
                                           .format = tool_format_detect(source)};
    struct reader r;
    struct arena arena = {0};
    struct pawl_error err;
    require(reader_init(&r, &arena, &options, NULL, 0, &err), "no memory");

    const json_t *replies = json_object_get(input, "replies");
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(replies); i++) {
        const json_t *reply = json_array_get(replies, i);
        json_t *whole = read_reply(&r, reply, json_string_length(reply));
        json_t *bytewise = read_reply(&r, reply, 1);
        require(json_equal(whole, bytewise), json_string_value(reply));
        json_array_append_new(results, whole);
        json_decref(bytewise);
    }
    json_t *output = json_pack("{si so}", "format", (int)options.format, "replies", results);
    const bool ok = json_dumpf(output, stdout, JSON_COMPACT) == 0;
    json_decref(output);
    reader_free(&r);
    arena_free(&arena);
    json_decref(input);
    return ok ? 0 : 1;
}
