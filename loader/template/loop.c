/* The `for` statement, and the `loop` that its body sees. */
#include "loader/template/eval.h"

/* The test of `for x in items if test` runs only when the next item is needed, as in Jinja: it may
 * read a namespace that the body writes. */
struct loop {
    const struct node *target, *test;
    struct scope *scope;
    struct value items;
    size_t n_items, n_tested;
    struct list passed;
    size_t index;
};

/* How many items the loop has, looking no further than the first n_wanted. */
static size_t count_items(struct tpl *t, struct loop *loop, size_t n_wanted) {
    if (!loop->test) return loop->n_items;
    while (list_length(loop->passed) < n_wanted && loop->n_tested < loop->n_items) {
        const struct value item = value_at(loop->items, loop->n_tested++);
        struct scope *s = scope_open(t, loop->scope);
        scope_assign(t, s, loop->target, item);
        if (value_truth(eval_expression(t, s, loop->test))) list_add(t, &loop->passed, item);
        scope_close(t, s);
    }
    return list_length(loop->passed);
}

static bool has_item(struct tpl *t, struct loop *loop, size_t i) {
    return count_items(t, loop, i + 1) > i;
}

static struct value item_at(const struct loop *loop, size_t i) {
    return loop->test ? list_at(loop->passed, i) : value_at(loop->items, i);
}

struct value loop_attribute(struct tpl *t, struct loop *loop, struct str name) {
    const size_t i = loop->index;
    if (str_is(name, "index0")) return value_int((int64_t)i);
    if (str_is(name, "index")) return value_int((int64_t)i + 1);
    if (str_is(name, "first")) return value_bool(i == 0);
    if (str_is(name, "last")) return value_bool(!has_item(t, loop, i + 1));
    if (str_is(name, "previtem") && i > 0) return item_at(loop, i - 1);
    if (str_is(name, "nextitem") && has_item(t, loop, i + 1)) return item_at(loop, i + 1);
    if (str_is(name, "length")) return value_int((int64_t)count_items(t, loop, SIZE_MAX));
    if (str_is(name, "revindex")) return value_int((int64_t)(count_items(t, loop, SIZE_MAX) - i));
    if (str_is(name, "revindex0"))
        return value_int((int64_t)(count_items(t, loop, SIZE_MAX) - i) - 1);
    if (str_is(name, "depth")) return value_int(1);
    if (str_is(name, "depth0")) return value_int(0);
    return (struct value){0};
}

enum flow loop_run(struct tpl *t, struct str *out, struct scope *s, const struct node *node) {
    struct loop *loop = tpl_alloc(t, 1, sizeof *loop);
    *loop = (struct loop){.target = node->a, .test = node->c->a, .scope = s};
    loop->items = value_iterate(t, eval_expression(t, s, node->b));
    loop->n_items = value_length(t, loop->items);
    if (loop->test) scope_keep(s);

    /* Jinja runs the else block unless some pass got to the end of the body. */
    bool completed = false;
    enum flow flow = FLOW_ON;
    struct scope *inner = scope_open(t, s);
    for (size_t i = 0; flow != FLOW_BREAK && has_item(t, loop, i); i++) {
        t->line = node->line;
        loop->index = i;
        dict_clear(t, &inner->variables);
        scope_assign(t, inner, loop->target, item_at(loop, i));
        scope_set(t, inner, STR_LITERAL("loop"), (struct value){.kind = VALUE_LOOP, .loop = loop});
        flow = eval_statements(t, out, inner, node->c->b);
        completed |= flow == FLOW_ON;
    }
    dict_clear(t, &inner->variables);
    flow = completed ? FLOW_ON : eval_statements(t, out, inner, node->d);
    scope_close(t, inner);
    return flow;
}
