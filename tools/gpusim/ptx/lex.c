#include "tools/gpusim/ptx/lex.h"

#include "base/c_locale.h"
#include "base/half.h"
#include "base/mem.h"
#include "base/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum type token_type(struct token name) {
    static const struct {
        const char *name;
        enum type type;
    } types[] = {
        {"b32", TYPE_U32},       {"s32", TYPE_S32},   {"u32", TYPE_U32},   {"f32", TYPE_F32},
        {"b64", TYPE_U64},       {"s64", TYPE_S64},   {"u64", TYPE_U64},   {"f64", TYPE_F64},
        {"b16", TYPE_U16},       {"s16", TYPE_S16},   {"u16", TYPE_U16},   {"f16", TYPE_F16},
        {"b8", TYPE_U8},         {"s8", TYPE_S8},     {"u8", TYPE_U8},     {"f16x2", TYPE_F16X2},
        {"bf16x2", TYPE_BF16X2}, {"bf16", TYPE_BF16}, {"pred", TYPE_PRED},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (token_is(name, types[i].name)) return types[i].type;
    return TYPE_NONE;
}

void lex_fail(struct lexer *lx, const char *format, ...) {
    char what[400];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    int line = 1;
    for (const char *p = lx->start; p < lx->next.text; p++) line += *p == '\n';
    error_set(lx->err, PAWL_BAD_INPUT, "PTX line %d: %s", line, what);
    longjmp(lx->escape, 1);
}

void lex_grow(struct lexer *lx, void *items_at, size_t *capacity, size_t n_items,
              size_t item_bytes) {
    if (!mem_grow(items_at, capacity, n_items + 1, item_bytes, lx->err)) longjmp(lx->escape, 1);
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_word(char c) {
    return ((c | 32) >= 'a' && (c | 32) <= 'z') || is_digit(c) || c == '_' || c == '$' || c == '%';
}

static const char *skip_blanks(const char *p) {
    for (;;) {
        if (*p == ' ' || *p == '\t' || *p == '\n' || *p == '\r') {
            p++;
        } else if (p[0] == '/' && p[1] == '/') {
            p = strchrnul(p, '\n');
        } else if (p[0] == '/' && p[1] == '*') {
            const char *end = strstr(p + 2, "*/");
            p = end ? end + 2 : p + strlen(p);
        } else {
            return p;
        }
    }
}

void lex_seek(struct lexer *lx, const char *at) {
    const char *start = skip_blanks(at), *p = *start ? start + 1 : start;
    if (*start == '"') {
        p = strchrnul(p, '"');
        if (*p) p++;
    } else if (*start == '.') {
        while (is_word(*p)) p++;
    } else if (is_word(*start)) {
        while (is_word(*p) || *p == '.' || (p[0] == ':' && p[1] == ':')) p += *p == ':' ? 2 : 1;
    }
    lx->next = (struct token){start, (int)(p - start)};
}

struct token lex_take(struct lexer *lx) {
    const struct token t = lx->next;
    if (!t.n) lex_fail(lx, "the text ends too soon");
    lex_seek(lx, t.text + t.n);
    return t;
}

bool lex_accept(struct lexer *lx, const char *text) {
    if (!token_is(lx->next, text)) return false;
    lex_take(lx);
    return true;
}

void lex_expect(struct lexer *lx, const char *text) {
    if (!lex_accept(lx, text))
        lex_fail(lx, "expected '%s', not '%.*s'", text, lx->next.n, lx->next.text);
}

void lex_skip_past(struct lexer *lx, const char *text) {
    while (!lex_accept(lx, text)) lex_take(lx);
}

void lex_skip_braces(struct lexer *lx) {
    const char *p = lx->next.text + 1;
    for (int depth = 1; depth > 0;) {
        p += strcspn(p, "{}/");
        if (!*p) lex_fail(lx, "this brace is never closed");
        depth += (*p == '{') - (*p == '}');
        const char *after_comment = skip_blanks(p);
        p = after_comment > p ? after_comment : p + 1;
    }
    lex_seek(lx, p);
}

bool lex_at_number(const struct lexer *lx) {
    return is_digit(lx->next.text[0]) || lx->next.text[0] == '-';
}

int64_t lex_integer(struct lexer *lx) {
    const bool is_negative = lex_accept(lx, "-");
    const struct token t = lx->next;
    char *end;
    const bool is_binary = t.n > 2 && t.text[1] == 'b';
    const uint64_t value = is_binary ? strtoull(t.text + 2, &end, 2) : strtoull(t.text, &end, 0);
    if (!is_digit(t.text[0]) || end + (*end == 'U') != t.text + t.n)
        lex_fail(lx, "expected a whole number, not '%.*s'", t.n, t.text);
    lex_take(lx);
    return (int64_t)(is_negative ? -value : value);
}

uint64_t lex_literal(struct lexer *lx, enum type type) {
    const struct token t = lx->next;
    const char form = t.n > 2 && t.text[0] == '0' ? (char)(t.text[1] | 32) : '\0';
    uint64_t bits;
    double value;
    if (form == 'f' || form == 'd') {
        bits = strtoull(lex_take(lx).text + 2, NULL, 16);
        if (type != (form == 'f' ? TYPE_F64 : TYPE_F32)) return bits;
        memcpy(&value, &bits, sizeof value);
        if (form == 'f') value = float_from_bits((uint32_t)bits);
    } else if (t.text[strspn(t.text, "-0123456789")] == '.') {
        char *end;
        value = c_strtod(t.text, &end);
        lex_seek(lx, end);
    } else {
        return (uint64_t)lex_integer(lx);
    }
    memcpy(&bits, &value, sizeof bits);
    return type == TYPE_F64 ? bits : float_bits((float)value);
}

struct variable lex_variable(struct lexer *lx) {
    struct variable v = {.n_bytes = 1};
    bool is_pointer = false; /* after .ptr, attributes describe what is pointed to */
    while (lx->next.text[0] == '.') {
        const struct token t = lex_take(lx);
        const enum type type = token_type((struct token){t.text + 1, t.n - 1});
        if (type) {
            v.type = type;
        } else if (token_is(t, ".align")) {
            const uint32_t alignment = (uint32_t)lex_integer(lx);
            if (!is_pointer) v.alignment = alignment;
        } else if (token_is(t, ".ptr")) {
            is_pointer = true;
        } else if (!is_pointer) {
            lex_fail(lx, "unknown attribute %.*s", t.n, t.text);
        }
    }
    if (!v.type) lex_fail(lx, "a declaration without a type");
    v.name = lex_take(lx);
    v.n_bytes = type_bytes(v.type);
    if (!v.alignment) v.alignment = type_bytes(v.type);
    while (lex_accept(lx, "[")) {
        v.n_bytes *= lex_at_number(lx) ? (size_t)lex_integer(lx) : 0;
        lex_expect(lx, "]");
    }
    return v;
}
