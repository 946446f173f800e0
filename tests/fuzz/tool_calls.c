/* An input is a byte for the format, two for options, and three sections: a model's reply, a stop
 * string, and tools in place of the usual ones. */
#include "base/utf8.h"
#include "runtime/chat/reader.h"
#include "tests/fuzz/fuzz.h"

static json_t *usual_tools(void) {
    static json_t *tools;
    struct pawl_error err;
    REQUIRE(tools || (tools = json_parse_file("tests/fuzz/tools.json", &err)));
    return json_incref(json_object_get(tools, "tools"));
}

struct reading {
    struct buf shown;     /* the joined parts, each after its kind */
    struct buf arguments; /* of the last call */
    enum pawl_part_kind kind;
    int n_objects; /* of the calls' arguments */
};

static void end_call(struct reading *g) {
    json_t *value = g->arguments.n_bytes ? fuzz_json(fuzz_bytes_of(&g->arguments)) : NULL;
    g->n_objects += json_is_object(value);
    json_decref(value);
    buf_free(&g->arguments);
}

static void take_parts(struct reading *g, struct reader *r) {
    struct pawl_error err;
    REQUIRE(reader_finish_parts(r, &err));
    for (size_t i = 0; i < r->parts.n_items; i++) {
        const struct pawl_part *p = &r->parts.items[i];
        REQUIRE(p->n_bytes > 0 && utf8_valid(p->text, p->n_bytes));
        if (p->kind != g->kind) buf_add(&g->shown, (char[]){'\xff', (char)p->kind}, 2);
        if (p->kind == PAWL_PART_CALL) end_call(g);
        if (p->kind == PAWL_PART_ARGUMENTS) buf_add(&g->arguments, p->text, p->n_bytes);
        buf_add(&g->shown, p->text, p->n_bytes);
        g->kind = p->kind;
    }
    parts_clear(&r->parts);
}

static struct buf read_reply(struct reader *r, struct bytes rest, bool in_pieces) {
    struct reading g = {0};
    reader_restart(r);
    for (uint64_t i = 0; rest.n; i++) {
        const struct bytes piece = in_pieces ? fuzz_piece(&rest, i) : fuzz_section(&rest);
        reader_add(r, piece.data, piece.n, true);
        take_parts(&g, r);
    }
    reader_end(r);
    take_parts(&g, r);
    end_call(&g);
    REQUIRE(g.n_objects >= r->n_calls);
    buf_printf(&g.shown, " %d %d", r->n_calls, r->stop);
    return g.shown;
}

void fuzz_tool_calls(struct bytes input) {
    const unsigned format = fuzz_byte(&input), flags = fuzz_byte(&input), phase = fuzz_byte(&input);
    const struct bytes reply = fuzz_section(&input), stop = fuzz_section(&input);
    json_t *tools = input.n ? fuzz_json(input) : usual_tools();
    const struct reader_options options = {
        .thinking.phase = (enum thinking_phase)(phase % (THINKING_REASONING + 1)),
        .format = (enum tool_format)(format % (TOOL_FORMAT_PYTHON + 1)),
        .tools = format % (TOOL_FORMAT_PYTHON + 1) == TOOL_FORMAT_NONE ? NULL : tools,
        .answer_is_json = flags & 1,
        .call_must_follow = flags & 2,
        .single_call = flags & 4,
        .max_call_repeats = flags & 8 ? 1 : 0,
    };
    const struct pawl_text stops[] = {{stop.data, stop.n}};
    const size_t n_stops = stop.n > 0 && utf8_valid(stop.data, stop.n);

    struct reader r;
    struct arena arena = {0};
    struct pawl_error err;
    REQUIRE(reader_init(&r, &arena, &options, stops, n_stops, &err));
    struct buf whole = read_reply(&r, reply, false), in_pieces = read_reply(&r, reply, true);
    REQUIRE(fuzz_same_text(&whole, &in_pieces));

    buf_free(&whole);
    buf_free(&in_pieces);
    reader_free(&r);
    arena_free(&arena);
    json_decref(tools);
}
