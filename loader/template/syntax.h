/* syntax.h: the tree that the parser builds and the evaluator walks. It never changes once built.
 *
 * A node has up to four children, a to d, any of which may head a chain linked by `next`. */
#ifndef LOADER_TEMPLATE_SYNTAX_H
#define LOADER_TEMPLATE_SYNTAX_H

#include "loader/template/operators.h"

enum node_kind {
    /* Expressions */
    NODE_CONSTANT,    /* value */
    NODE_NAME,        /* name; as a macro's parameter, a is its default */
    NODE_LIST,        /* [a...] */
    NODE_TUPLE,       /* (a...) */
    NODE_DICT,        /* {a...}, keys and values by turns */
    NODE_ATTRIBUTE,   /* a.name */
    NODE_ITEM,        /* a[b] */
    NODE_SLICE,       /* a[b:c:d] */
    NODE_CALL,        /* a(b...) */
    NODE_FILTER,      /* a | name(b...); the first filter of a block has no a */
    NODE_TEST,        /* a is name(b...) */
    NODE_KEYWORD,     /* among arguments: name=a */
    NODE_SPREAD,      /* among arguments: *a */
    NODE_SPREAD_DICT, /* among arguments: **a */
    NODE_NOT,         /* not a */
    NODE_NEGATE,      /* -a */
    NODE_AND,         /* a and b */
    NODE_OR,          /* a or b */
    NODE_BINARY,      /* a op b */
    NODE_COMPARE,     /* a b..., where each b is a NODE_BINARY that lacks its left side */
    NODE_CHOICE,      /* a if b else c */

    /* Statements. A target is a name, a tuple of targets, or a namespace's attribute. */
    NODE_OUTPUT,     /* {{ a }}, and plain text */
    NODE_IF,         /* the first of the branches a... that holds */
    NODE_BRANCH,     /* if a, then b...; `else` has no a */
    NODE_FOR,        /* for target a in b: the branch c, whose test filters the items; else d... */
    NODE_SET,        /* target a = b */
    NODE_CAPTURE,    /* the output of b... through the filters c, into the target a or the output */
    NODE_WITH,       /* the NODE_SETs a... hold for b... */
    NODE_MACRO,      /* name(a...) with the body b... */
    NODE_CALL_BLOCK, /* the call a, whose caller is the macro b */
    NODE_BREAK,
    NODE_CONTINUE,
};

/* The special variables that a macro's body mentions, and therefore accepts. */
enum { MACRO_VARARGS = 1, MACRO_KWARGS = 2, MACRO_CALLER = 4 };

struct node {
    enum node_kind kind;
    int line;
    struct node *a, *b, *c, *d, *next;
    union {
        struct value value;
        enum operator_kind op;
        struct {
            struct str name;
            const struct builtin *builtin; /* of a filter or a test; NULL if unknown */
            unsigned specials;             /* of a macro */
        };
    };
};

/* The template's statements. */
const struct node *syntax_parse(struct tpl *t, const char *source, size_t n_bytes);

#endif
