#include "loader/template/lexer.h"

#include "base/c_locale.h"
#include "base/utf8.h"
#include "base/util.h"
#include "loader/template/unicode.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct lexer {
    struct tpl *t; /* whose line is kept as that of `at` */
    struct str source;
    size_t at;
    struct run lexemes;
};

static uint32_t peek(const struct lexer *lx, size_t n_ahead) {
    return str_peek(lx->source, lx->at + n_ahead);
}

static bool at_end(const struct lexer *lx) { return lx->at == str_length(lx->source); }

static bool matches_at(const struct lexer *lx, size_t at, const char *ascii) {
    for (; *ascii; ascii++)
        if (str_peek(lx->source, at++) != (unsigned char)*ascii) return false;
    return true;
}

static struct str advance(struct lexer *lx, size_t n_chars) {
    const size_t start = lx->at;
    for (; lx->at < start + n_chars; lx->at++) lx->t->line += peek(lx, 0) == '\n';
    return str_slice(lx->source, start, lx->at);
}

static bool skip(struct lexer *lx, const char *ascii) {
    if (!matches_at(lx, lx->at, ascii)) return false;
    advance(lx, strlen(ascii));
    return true;
}

static size_t after_space(const struct lexer *lx, size_t at) {
    while (unicode_is_space(str_peek(lx->source, at))) at++;
    return at;
}

static void skip_space(struct lexer *lx) { advance(lx, after_space(lx, lx->at) - lx->at); }

static void emit(struct lexer *lx, enum lexeme_kind kind, struct value value) {
    if (value.kind == VALUE_STRING) value.string.run.room = NULL;
    struct lexeme *slot = run_extend(lx->t, &lx->lexemes, 1, sizeof *slot);
    *slot = (struct lexeme){kind, lx->t->line, value};
}

/* ---- Inside a tag ---- */

/* 36 for what is no digit in any base. */
static uint32_t digit_value(uint32_t code) {
    if (code >= '0' && code <= '9') return code - '0';
    return (code | 0x20) >= 'a' && (code | 0x20) <= 'z' ? (code | 0x20) - 'a' + 10 : 36;
}

static uint32_t read_code_point(struct lexer *lx, uint32_t base, int n_least, int n_most) {
    uint32_t code = 0;
    int n_digits = 0;
    for (; n_digits < n_most && digit_value(peek(lx, 0)) < base; n_digits++)
        code = code * base + digit_value(str_code(advance(lx, 1), 0));
    if (n_digits < n_least || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        tpl_fail(lx->t, "a string has an escape that names no character");
    return code;
}

/* Reads what follows a backslash. An unknown escape stands for itself. */
static void read_escape(struct lexer *lx, struct str *out) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const uint32_t next = peek(lx, 0);
    uint32_t code = '\\';
    if (skip(lx, "\n")) return;
    if (unicode_is_one_of(next, letters)) {
        advance(lx, 1);
        code = (uint32_t)meanings[strchr(letters, (int)next) - letters];
    } else if (next == 'x' || next == 'u' || next == 'U') {
        const int n_digits = next == 'x' ? 2 : next == 'u' ? 4 : 8;
        advance(lx, 1);
        code = read_code_point(lx, 16, n_digits, n_digits);
    } else if (digit_value(next) < 8) {
        code = read_code_point(lx, 8, 1, 3);
    } else if (next == 'N') {
        tpl_fail(lx->t, "the escape \\N is not supported");
    }
    str_add_char(lx->t, out, code);
}

static struct value read_string(struct lexer *lx) {
    const int first_line = lx->t->line;
    const uint32_t quote = str_code(advance(lx, 1), 0);
    struct str s = {0};
    while (!at_end(lx)) {
        const uint32_t code = str_code(advance(lx, 1), 0);
        if (code == quote) return value_string(s);
        if (code == '\\')
            read_escape(lx, &s);
        else
            str_add_char(lx->t, &s, code);
    }
    lx->t->line = first_line;
    tpl_fail(lx->t, "a string is never closed");
}

/* Copies n_prefix characters, then digits without the underscores between them. */
static void read_digits(struct lexer *lx, struct buf *out, size_t n_prefix, uint32_t base) {
    for (; n_prefix; n_prefix--) buf_add_char(out, (char)str_code(advance(lx, 1), 0));
    while (digit_value(peek(lx, peek(lx, 0) == '_')) < base) {
        skip(lx, "_");
        buf_add_char(out, (char)str_code(advance(lx, 1), 0));
    }
}

static struct value read_number(struct lexer *lx) {
    const uint32_t letter = peek(lx, 0) == '0' ? peek(lx, 1) | 0x20 : 0;
    uint32_t base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    if (digit_value(peek(lx, 2)) >= base) base = 10;
    if (base != 10) advance(lx, 2);

    /* After a dot, as in pairs.0.1, a number is a subscript. */
    const bool may_be_real = base == 10 && str_code(lx->source, lx->at - 1) != '.';
    struct buf *text = tpl_scratch(lx->t);
    read_digits(lx, text, 0, base);
    const size_t n_whole = text->n_bytes;
    if (may_be_real && peek(lx, 0) == '.' && digit_value(peek(lx, 1)) < 10)
        read_digits(lx, text, 1, 10);
    const size_t n_prefix = peek(lx, 1) == '+' || peek(lx, 1) == '-' ? 2 : 1;
    if (may_be_real && (peek(lx, 0) | 0x20) == 'e' && digit_value(peek(lx, n_prefix)) < 10)
        read_digits(lx, text, n_prefix, 10);

    if (text->n_bytes > n_whole) return value_float(c_strtod(tpl_scratch_text(lx->t), NULL));
    errno = 0;
    const int64_t integer = strtoll(tpl_scratch_text(lx->t), NULL, (int)base);
    if (errno == ERANGE) tpl_fail(lx->t, "an integer does not fit in 64 bits");
    return value_int(integer);
}

static size_t name_length(const struct lexer *lx) {
    size_t n = 0;
    while (peek(lx, n) == '_' || unicode_is_alphanumeric(peek(lx, n))) n++;
    return n;
}

static size_t symbol_length(const struct lexer *lx) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (matches_at(lx, lx->at, pairs[i])) return 2;
    if (unicode_is_one_of(peek(lx, 0), "+-*/%~()[]{}<>=.:|,")) return 1;
    tpl_fail(lx->t, "unexpected character '%s'",
             str_encode(lx->t, str_slice(lx->source, lx->at, lx->at + 1)));
}

/* Skips the end of a tag, if it is next, with the white space that it swallows. */
static bool skip_tag_end(struct lexer *lx, const char *end) {
    const bool is_block = end[0] != '}';
    const uint32_t sign = peek(lx, 0);
    if ((sign == '-' || (sign == '+' && is_block)) && matches_at(lx, lx->at + 1, end)) {
        advance(lx, 3);
        if (sign == '-') skip_space(lx);
        return true;
    }
    if (!skip(lx, end)) return false;
    if (is_block) skip(lx, "\n");
    return true;
}

static void read_tag(struct lexer *lx, bool is_block) {
    const int first_line = lx->t->line;
    const char *end = is_block ? "%}" : "}}";
    emit(lx, LEXEME_SYMBOL, value_string(is_block ? STR_LITERAL("{%") : STR_LITERAL("{{")));
    for (int n_open_braces = 0;;) {
        skip_space(lx);
        const int line = lx->t->line;
        const uint32_t code = peek(lx, 0);
        if (at_end(lx)) {
            lx->t->line = first_line;
            tpl_fail(lx->t, "a tag is never closed with '%s'", end);
        } else if (n_open_braces <= 0 && skip_tag_end(lx, end)) {
            const int next_line = lx->t->line;
            lx->t->line = line;
            emit(lx, LEXEME_SYMBOL, value_string(is_block ? STR_LITERAL("%}") : STR_LITERAL("}}")));
            lx->t->line = next_line;
            return;
        } else if (code == '"' || code == '\'') {
            emit(lx, LEXEME_LITERAL, read_string(lx));
        } else if (digit_value(code) < 10) {
            emit(lx, LEXEME_LITERAL, read_number(lx));
        } else if (name_length(lx)) {
            emit(lx, LEXEME_NAME, value_string(advance(lx, name_length(lx))));
        } else {
            n_open_braces += (code == '{') - (code == '}');
            emit(lx, LEXEME_SYMBOL, value_string(advance(lx, symbol_length(lx))));
        }
    }
}

/* ---- Between tags ---- */

/* Where the contents begin of the tag that opens at `tag`. */
static size_t tag_contents(const struct lexer *lx, size_t tag) {
    const uint32_t sign = str_peek(lx->source, tag + 2);
    return tag + 2 + (sign == '-' || sign == '+');
}

/* Where the end begins of a tag at `tag` that holds only `word`; 0 if there is no such tag. */
static size_t bare_tag_end(const struct lexer *lx, size_t tag, const char *word) {
    if (!matches_at(lx, tag, "{%")) return 0;
    const size_t start = after_space(lx, tag_contents(lx, tag));
    if (!matches_at(lx, start, word)) return 0;
    const size_t end = after_space(lx, start + strlen(word));
    const uint32_t sign = str_peek(lx->source, end);
    return matches_at(lx, end + (sign == '-' || sign == '+'), "%}") ? end : 0;
}

/* Emits the text before the tag at `tag`, less the white space that the tag swallows. */
static void read_text(struct lexer *lx, size_t tag) {
    const uint32_t kind = str_peek(lx->source, tag + 1), sign = str_peek(lx->source, tag + 2);
    size_t end = tag;
    if (sign == '-') {
        while (end > lx->at && unicode_is_space(str_code(lx->source, end - 1))) end--;
    } else if (sign != '+' && (kind == '%' || kind == '#')) {
        while (end > lx->at && str_code(lx->source, end - 1) != '\n' &&
               unicode_is_space(str_code(lx->source, end - 1)))
            end--;
        if (end > 0 && str_code(lx->source, end - 1) != '\n') end = tag;
    }
    if (end > lx->at) emit(lx, LEXEME_TEXT, value_string(str_slice(lx->source, lx->at, end)));
    advance(lx, tag - lx->at);
}

/* Starts at the end of the opening tag, which unlike others keeps the newline after it. */
static void read_raw(struct lexer *lx) {
    if (!skip(lx, "%}")) skip_tag_end(lx, "%}");
    size_t tag = lx->at, end;
    while (!(end = bare_tag_end(lx, tag, "endraw")))
        if (++tag >= str_length(lx->source)) tpl_fail(lx->t, "'raw' is never closed by 'endraw'");
    read_text(lx, tag);
    advance(lx, end - tag);
    skip_tag_end(lx, "%}");
}

static void skip_comment(struct lexer *lx) {
    const int first_line = lx->t->line;
    while (!skip_tag_end(lx, "#}")) {
        if (at_end(lx)) {
            lx->t->line = first_line;
            tpl_fail(lx->t, "a comment is never closed with '#}'");
        }
        advance(lx, 1);
    }
}

/* Every line ending becomes \n, and the last one is dropped. */
static struct str normalize(struct tpl *t, const char *source, size_t n_bytes) {
    if (!utf8_valid(source, n_bytes)) tpl_fail(t, "the template is not UTF-8 text");
    struct str s = str_decode(t, source, n_bytes, 0);
    s = str_replace(t, s, STR_LITERAL("\r\n"), STR_LITERAL("\n"), -1);
    s = str_replace(t, s, STR_LITERAL("\r"), STR_LITERAL("\n"), -1);
    const size_t n = str_length(s);
    return n && str_code(s, n - 1) == '\n' ? str_slice(s, 0, n - 1) : s;
}

const struct lexeme *lexer_run(struct tpl *t, const char *source, size_t n_bytes) {
    struct lexer lx = {.t = t, .source = normalize(t, source, n_bytes)};
    t->line = 1;
    for (;;) {
        size_t tag = lx.at;
        while (tag < str_length(lx.source) && !matches_at(&lx, tag, "{{") &&
               !matches_at(&lx, tag, "{%") && !matches_at(&lx, tag, "{#"))
            tag++;
        read_text(&lx, tag);
        if (at_end(&lx)) break;

        const uint32_t kind = peek(&lx, 1);
        const size_t raw_end = bare_tag_end(&lx, tag, "raw");
        advance(&lx, (raw_end ? raw_end : tag_contents(&lx, tag)) - tag);
        if (raw_end)
            read_raw(&lx);
        else if (kind == '#')
            skip_comment(&lx);
        else
            read_tag(&lx, kind == '%');
    }
    emit(&lx, LEXEME_END, value_none());
    return lx.lexemes.items;
}
