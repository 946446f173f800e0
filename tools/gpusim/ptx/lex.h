/* lex.h: the tokens of PTX, and the declarations that modules and kernels share.
 *
 * Any function here may fail, which fills `err` and jumps to `escape`. */
#ifndef TOOLS_GPUSIM_PTX_LEX_H
#define TOOLS_GPUSIM_PTX_LEX_H

#include "tools/gpusim/ptx/kernel.h"

#include <setjmp.h>
#include <string.h>

/* A word with its dots, a directive, a quoted string or one other character. Empty at the end. */
struct token {
    const char *text;
    int n;
};

struct lexer {
    const char *start;
    struct token next;
    struct pawl_error *err;
    jmp_buf escape;
};

struct variable {
    struct token name;
    enum type type;
    uint32_t alignment;
    size_t n_bytes; /* 0 for `name[]` */
};

static inline bool token_equals(struct token a, struct token b) {
    return a.n == b.n && memcmp(a.text, b.text, (size_t)a.n) == 0;
}

static inline struct token token_of(const char *text) {
    return (struct token){text, (int)strlen(text)};
}

static inline bool token_is(struct token t, const char *text) {
    return t.text[0] == text[0] && token_equals(t, token_of(text));
}

/* The type that `name`, which has no dot, spells, or TYPE_NONE. */
enum type token_type(struct token name);

_Noreturn void lex_fail(struct lexer *lx, const char *format, ...) PRINTF_LIKE(2);

/* mem_grow, for one more item after the first n_items. */
void lex_grow(struct lexer *lx, void *items_at, size_t *capacity, size_t n_items,
              size_t item_bytes);

void lex_seek(struct lexer *lx, const char *at);
struct token lex_take(struct lexer *lx);
bool lex_accept(struct lexer *lx, const char *text);
void lex_expect(struct lexer *lx, const char *text);

/* Skips tokens up to and including `text`. */
void lex_skip_past(struct lexer *lx, const char *text);

/* Skips from the next token, a brace, past its partner. */
void lex_skip_braces(struct lexer *lx);

bool lex_at_number(const struct lexer *lx);
int64_t lex_integer(struct lexer *lx);

/* The bits of a number. One with a fraction becomes an f64 if `type` is that, else an f32. */
uint64_t lex_literal(struct lexer *lx, enum type type);

/* What follows the state space in a declaration, as far as the initialiser. */
struct variable lex_variable(struct lexer *lx);

#endif
