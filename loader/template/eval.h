/* eval.h: running the syntax tree. */
#ifndef LOADER_TEMPLATE_EVAL_H
#define LOADER_TEMPLATE_EVAL_H

#include "loader/template/dict.h"
#include "loader/template/syntax.h"

/* ---- scope.c ---- */

/* A name is looked up from the inside out, and assigned in the innermost scope. */
struct scope {
    struct dict variables;
    struct scope *outer;
    bool kept;
};

/* A closed scope is reused, so that calls and loops cost no memory, unless it was kept. */
struct scope *scope_open(struct tpl *t, struct scope *outer);
void scope_close(struct tpl *t, struct scope *s);

/* Keeps a scope and those around it, for a value that refers to them and may outlive them. */
void scope_keep(struct scope *s);

struct value scope_find(struct tpl *t, const struct scope *s, struct str name);
void scope_set(struct tpl *t, struct scope *s, struct str name, struct value v);

/* Assigns to a target of `set`, `for` or `with`. */
void scope_assign(struct tpl *t, struct scope *s, const struct node *target, struct value v);

/* ---- eval_expression.c ---- */

/* An absent value if `node` is NULL. */
struct value eval_expression(struct tpl *t, struct scope *s, const struct node *node);

/* Passes `input` through the filters of a block. */
struct value eval_filters(struct tpl *t, struct scope *s, const struct node *last,
                          struct value input);

/* `caller`, unless absent, goes along as the argument of that name. */
struct value eval_call(struct tpl *t, struct scope *s, const struct node *call,
                       struct value caller);

/* ---- eval_statement.c ---- */

enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

enum flow eval_statements(struct tpl *t, struct str *out, struct scope *s,
                          const struct node *first);

struct value eval_macro(struct tpl *t, struct value macro, const struct dict *args);

/* ---- loop.c ---- */

enum flow loop_run(struct tpl *t, struct str *out, struct scope *s, const struct node *node);

/* loop.index and the rest; absent for any other name. */
struct value loop_attribute(struct tpl *t, struct loop *loop, struct str name);

#endif
