#include "tests/support/reading.h"

#include "base/json.h"
#include "base/utf8.h"
#include "base/util.h"

#include <criterion/criterion.h>
#include <string.h>

#define TOOLS                                                                                      \
    "[{'function': {'name': 'g'}}, {'function': {'name': 'f', 'parameters': {'properties': {"      \
    "'s': {'type': 'string'}, 'i': {'type': 'integer'}, 'b': {'type': 'boolean'},"                 \
    "'list': {'anyOf': [{'type': 'array'}, {'type': 'null'}]}, 'ref': {'$ref': '#/$defs/a~1b'},"   \
    "'maybe': {'type': ['string', 'null']}, 'either': {'oneOf': [{'type': 'integer'},"             \
    "{'type': 'string'}]}, 'code': {'enum': ['1', 2]}, 'id': {'allOf': [{'$ref': "                 \
    "'#/$defs/s'}]},"                                                                              \
    "'loop': {'$ref': '#/$defs/loop'}}, '$defs': {'a/b': {'type': 'object'},"                      \
    "'s': {'type': 'string'}, 'loop': {'anyOf': [{'$ref': '#/$defs/loop'},"                        \
    "{'$ref': '#/$defs/loop'}]}}}}}]"

static json_t *tools;
struct reader_options reading_options;
const char *stop_string;
static struct pawl_error err;

struct buf requoted(const char *text) {
    struct buf out = {0};
    for (; *text; text++) buf_add(&out, *text == '\'' ? "\"" : *text == '`' ? "'" : text, 1);
    return out;
}

void reading_set_up(void) {
    struct buf text = requoted(TOOLS);
    tools = json_parse(text.data, text.n_bytes, &err);
    cr_assert(tools, "%s", err.message);
    buf_free(&text);
    reading_options = (struct reader_options){
        .thinking.phase = THINKING_UNKNOWN, .tools = tools, .format = TOOL_FORMAT_XML};
}

void reading_tear_down(void) { json_decref(tools); }

void open_reading(struct reading *r) {
    *r = (struct reading){0};
    const struct pawl_text stop = {stop_string, stop_string ? strlen(stop_string) : 0};
    if (!reader_init(&r->reader, &r->arena, &reading_options, &stop, stop_string != NULL, &err))
        abort();
}

void close_reading(struct reading *r) {
    reader_free(&r->reader);
    arena_free(&r->arena);
    buf_free(&r->shown);
}

static void show(struct reading *r) {
    struct parts *parts = &r->reader.parts;
    if (!reader_finish_parts(&r->reader, &err)) abort();
    for (const struct pawl_part *p = parts->items; p < parts->items + parts->n_items; p++) {
        if (!p->n_bytes || !utf8_valid(p->text, p->n_bytes)) cr_assert_fail("a broken part");
        if (p->kind != r->kind) buf_add(&r->shown, (char[]){'[', " ARC="[p->kind], ']'}, 3);
        buf_add(&r->shown, p->text, p->n_bytes);
        r->kind = p->kind;
    }
    parts_clear(parts);
}

void give(struct reading *r, const char *bytes, size_t n_bytes) {
    reader_add(&r->reader, bytes, n_bytes, true);
    show(r);
}

const char *read_all(struct reading *r, const struct buf *reply, size_t first, int size) {
    reader_restart(&r->reader);
    buf_truncate(&r->shown, 0);
    r->kind = 0;
    for (size_t at = 0, n = first; at < reply->n_bytes;) {
        n = min_size(n, reply->n_bytes - at);
        give(r, reply->data + at, n);
        at += n;
        n = size > 0 ? (size_t)size : 1 + random_at((uint64_t)size, at) % 12;
    }
    reader_end(&r->reader);
    show(r);
    if (r->reader.n_calls) buf_printf(&r->shown, " #%d", r->reader.n_calls);
    if (r->reader.stop) buf_printf(&r->shown, " %s", pawl_stop_name(r->reader.stop));
    return buf_text(&r->shown);
}

void expect(const char *reply, const char *parts) {
    struct buf text = requoted(reply), wanted = requoted(parts);
    struct reading r;
    open_reading(&r);
    bool same = true;
    for (size_t first = 0; same && first <= text.n_bytes; first++)
        same = strcmp(read_all(&r, &text, first, INT32_MAX), buf_text(&wanted)) == 0;
    for (int size = -8; same && size <= 8; size++)
        same = strcmp(read_all(&r, &text, 0, size), buf_text(&wanted)) == 0;
    cr_expect(same, "%s\ngave %s\nnot  %s", reply, buf_text(&r.shown), buf_text(&wanted));
    close_reading(&r);
    buf_free(&text);
    buf_free(&wanted);
}

void expect_text(const char *reply) {
    char parts[512];
    snprintf(parts, sizeof parts, "[A]%s", reply);
    expect(reply, parts);
}

void expect_so_far(const char *reply, const char *parts) {
    struct buf text = requoted(reply), wanted = requoted(parts);
    struct reading r;
    open_reading(&r);
    give(&r, text.data, text.n_bytes);
    cr_expect_str_eq(buf_text(&r.shown), buf_text(&wanted), "%s gave %s", reply, r.shown.data);
    close_reading(&r);
    buf_free(&text);
    buf_free(&wanted);
}

/* Whether n_calls of the calls that are shown have an object for arguments. */
static bool has_objects(const char *shown, int n_calls) {
    for (const char *at = shown; (at = strstr(at, "[=]")); at++) {
        json_t *value = json_loads(at + 3, JSON_DISABLE_EOF_CHECK, NULL);
        n_calls -= json_is_object(value);
        json_decref(value);
    }
    return n_calls == 0;
}

int read_damaged(const char *reply, uint64_t seed) {
    struct buf whole = requoted(reply), text = {0}, first = {0};
    for (uint64_t at = 0, i = 0; at < whole.n_bytes; at++, i++) {
        if (random_at(seed, i) % 60 == 0) at = random_at(~seed, i) % whole.n_bytes;
        buf_add_char(&text, whole.data[at]);
    }
    struct reading r;
    open_reading(&r);
    buf_add_string(&first, read_all(&r, &text, 1, 1));
    const int n_calls = r.reader.n_calls;
    if (!has_objects(buf_text(&first), n_calls) ||
        strcmp(read_all(&r, &text, 0, -(int)seed), buf_text(&first)) != 0 ||
        strcmp(read_all(&r, &text, text.n_bytes, 1), buf_text(&first)) != 0)
        cr_assert_fail("%s\ngave %s\nand %s", text.data, first.data, r.shown.data);
    close_reading(&r);
    buf_free(&whole);
    buf_free(&text);
    buf_free(&first);
    return n_calls;
}
