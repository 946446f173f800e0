#include "runtime/grammar/grammar.h"

#include "runtime/grammar/network.h"

#include <assert.h>
#include <stdio.h>

#define LEADING_SPACE "^[ \n]{0,3}$"

static int32_t answer_text(struct builder *b, const struct grammar_source *source) {
    struct rule *root = schema_compile(b->c, source->schema, source->strict);
    if (!root) return network_fail(b);
    json_text_add_rules(b, root);
    return network_call(b, root, FINISH_NODE);
}

/* Returns whether all is well so far, and otherwise blames `field`. */
static bool check(const struct builder *b, const char *field) {
    struct pawl_error *err = b->c->err;
    if (!b->failed || err->status != PAWL_BAD_INPUT || err->field[0]) return !b->failed;
    snprintf(err->field, sizeof err->field, "%s", field);
    return error_context(err, "%s", field);
}

static bool build(struct builder *b, const struct grammar_source *source) {
    network_add(b, (struct node){.kind = NODE_RETURN});
    network_add(b, (struct node){.kind = NODE_FINISH});
    const int32_t answer = source->schema && !b->failed ? answer_text(b, source) : NO_NODE;
    if (!check(b, "json_schema")) return false;
    const int32_t calls = source->tools ? call_text(b, source, FINISH_NODE) : NO_NODE;
    b->g->start = network_pattern(b, LEADING_SPACE, network_either(b, answer, calls));
    return check(b, source->tools ? "tools" : "json_schema");
}

struct grammar *grammar_create(const struct grammar_source *source, struct pawl_error *err) {
    assert(source->schema || source->tools);
    struct grammar *g = mem_zalloc(sizeof *g, err);
    if (!g) return NULL;
    struct pawl_error fault = {0}; /* also holds faults that are overlooked */
    struct compiler c = {.kept = &g->arena, .max_steps = COMPILER_ALL_STEPS, .err = &fault};
    const bool ok = build(&(struct builder){.g = g, .c = &c}, source);
    arena_free(&c.scratch);
    table_free(&c.patterns);
    table_free(&c.lexemes);
    table_free(&c.numbers);
    table_free(&c.intersections);
    if (ok) return g;
    *err = fault;
    grammar_destroy(g);
    return NULL;
}

void grammar_destroy(struct grammar *g) {
    if (!g) return;
    mem_free(g->nodes);
    arena_free(&g->arena);
    mem_free(g);
}
