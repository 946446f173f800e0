/* lexer.h: a template's source as tokens, with Jinja's trim_blocks and lstrip_blocks applied.
 * Comments vanish here, and raw blocks become text. */
#ifndef LOADER_TEMPLATE_LEXER_H
#define LOADER_TEMPLATE_LEXER_H

#include "loader/template/value.h"

enum lexeme_kind {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_NAME,
    LEXEME_SYMBOL, /* operators and brackets, and the tag delimiters without their + or - */
    LEXEME_LITERAL,
};

struct lexeme {
    enum lexeme_kind kind;
    int line;
    struct value value; /* a literal's; for the others, their text */
};

/* The array ends with LEXEME_END. Its strings may be shared between threads. */
const struct lexeme *lexer_run(struct tpl *t, const char *source, size_t n_bytes);

#endif
