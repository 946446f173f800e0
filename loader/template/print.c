#include "loader/template/print.h"

#include "loader/template/dict.h"
#include "loader/template/unicode.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { ESCAPE_BYTES = 16 };

/* Each writes the escape sequence for a character, and says whether it needs one. */
typedef bool escape_fn(char escape[ESCAPE_BYTES], uint32_t code);

static bool escape_by_letter(char escape[ESCAPE_BYTES], uint32_t code, const char *codes,
                             const char *letters) {
    if (!unicode_is_one_of(code, codes)) return false;
    snprintf(escape, ESCAPE_BYTES, "\\%c", letters[strchr(codes, (int)code) - codes]);
    return true;
}

static bool escape_python(char escape[ESCAPE_BYTES], uint32_t code) {
    if (escape_by_letter(escape, code, "\\\n\r\t", "\\nrt")) return true;
    if (unicode_is_printable(code)) return false;
    snprintf(escape, ESCAPE_BYTES,
             code < 0x100     ? "\\x%02x"
             : code < 0x10000 ? "\\u%04x"
                              : "\\U%08x",
             code);
    return true;
}

static bool escape_json(char escape[ESCAPE_BYTES], uint32_t code) {
    if (code >= ' ' && code != '\\') return false;
    if (!escape_by_letter(escape, code, "\\\n\r\t\b\f", "\\nrtbf"))
        snprintf(escape, ESCAPE_BYTES, "\\u%04x", code);
    return true;
}

static bool escape_json_ascii(char escape[ESCAPE_BYTES], uint32_t code) {
    if (code < 0x7f) return escape_json(escape, code);
    if (code < 0x10000)
        snprintf(escape, ESCAPE_BYTES, "\\u%04x", code);
    else
        snprintf(escape, ESCAPE_BYTES, "\\u%04x\\u%04x", 0xd800 | ((code - 0x10000) >> 10 & 0x3ff),
                 0xdc00 | (code & 0x3ff));
    return true;
}

static void add_quoted(struct tpl *t, struct str *out, struct str s, uint32_t quote,
                       escape_fn *needs_escape) {
    size_t n_copied = 0;
    tpl_scan(t, str_length(s));
    str_add_char(t, out, quote);
    for (size_t i = 0; i < str_length(s); i++) {
        char escape[ESCAPE_BYTES] = {'\\', (char)quote};
        if (str_code(s, i) != quote && !needs_escape(escape, str_code(s, i))) continue;
        str_add(t, out, str_slice(s, n_copied, i));
        str_add_ascii(t, out, escape, str_marked(s, i) & STR_DATA);
        n_copied = i + 1;
    }
    str_add(t, out, str_from(s, n_copied));
    str_add_char(t, out, quote);
}

static void add_number(struct tpl *t, struct str *out, struct value v) {
    if (v.kind == VALUE_FLOAT) {
        tpl_step(t, 100); /* finding the shortest form is slow */
        buf_add_double(tpl_scratch(t), v.real);
    } else {
        buf_printf(tpl_scratch(t), "%" PRId64, v.integer);
    }
    str_add_ascii(t, out, tpl_scratch_text(t), 0);
}

/* ---- Python ---- */

static void add_repr(struct tpl *t, struct str *out, struct value v);

static void add_string_repr(struct tpl *t, struct str *out, struct str s) {
    const bool use_double = str_find(t, s, STR_LITERAL("'"), false) != STR_NOT_FOUND &&
                            str_find(t, s, STR_LITERAL("\""), false) == STR_NOT_FOUND;
    add_quoted(t, out, s, use_double ? '"' : '\'', escape_python);
}

static void add_list_repr(struct tpl *t, struct str *out, struct list list, bool tuple) {
    str_add_char(t, out, tuple ? '(' : '[');
    for (size_t i = 0; i < list_length(list); i++) {
        if (i) str_add_ascii(t, out, ", ", 0);
        add_repr(t, out, list_at(list, i));
    }
    str_add_ascii(t, out, !tuple ? "]" : list_length(list) == 1 ? ",)" : ")", 0);
}

static void add_dict_repr(struct tpl *t, struct str *out, const struct dict *d) {
    str_add_char(t, out, '{');
    for (size_t i = 0; i < d->n; i++) {
        if (i) str_add_ascii(t, out, ", ", 0);
        add_repr(t, out, d->entries[i].key);
        str_add_ascii(t, out, ": ", 0);
        add_repr(t, out, d->entries[i].value);
    }
    str_add_char(t, out, '}');
}

static void add_repr(struct tpl *t, struct str *out, struct value v) {
    tpl_enter(t);
    switch (v.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE: str_add_ascii(t, out, value_type(v), 0); break;
    case VALUE_BOOL: str_add_ascii(t, out, v.integer ? "True" : "False", 0); break;
    case VALUE_INT:
    case VALUE_FLOAT: add_number(t, out, v); break;
    case VALUE_STRING: add_string_repr(t, out, v.string); break;
    case VALUE_LIST:
    case VALUE_TUPLE: add_list_repr(t, out, v.list, v.kind == VALUE_TUPLE); break;
    case VALUE_DICT: add_dict_repr(t, out, v.dict); break;
    default: /* Python prints most of these with an address, which no prompt relies on */
        buf_printf(tpl_scratch(t), "<%s>", value_type(v));
        str_add_ascii(t, out, tpl_scratch_text(t), STR_DATA);
    }
    tpl_leave(t);
}

struct str print_repr(struct tpl *t, struct value v) {
    struct str out = {0};
    add_repr(t, &out, v);
    return out;
}

struct str print_str(struct tpl *t, struct value v) {
    if (v.kind == VALUE_STRING) return v.string;
    return v.kind == VALUE_UNDEFINED ? (struct str){0} : print_repr(t, v);
}

/* ---- JSON ---- */

struct json_printer {
    struct tpl *t;
    const struct json_style *style;
    struct str out;
    int level;
};

static void add_json(struct json_printer *p, struct value v);

static void add_json_scalar(struct json_printer *p, struct value v) {
    const char *word = NULL;
    if (v.kind == VALUE_NONE) word = "null";
    if (v.kind == VALUE_BOOL) word = v.integer ? "true" : "false";
    if (v.kind == VALUE_FLOAT && !isfinite(v.real))
        word = isnan(v.real) ? "NaN" : v.real > 0 ? "Infinity" : "-Infinity";

    if (word)
        str_add_ascii(p->t, &p->out, word, 0);
    else if (value_is_number(v))
        add_number(p->t, &p->out, v);
    else if (v.kind == VALUE_STRING)
        add_quoted(p->t, &p->out, v.string, '"',
                   p->style->ensure_ascii ? escape_json_ascii : escape_json);
    else
        value_fail(p->t, v, "a value that JSON can hold");
}

static void add_json_break(struct json_printer *p) {
    if (!p->style->multiline) return;
    str_add_char(p->t, &p->out, '\n');
    str_add_repeated(p->t, &p->out, p->style->indent, p->level);
}

static void add_json_member(struct json_printer *p, struct dict_entry member) {
    const bool needs_quotes = member.key.kind != VALUE_STRING;
    if (needs_quotes) str_add_char(p->t, &p->out, '"');
    add_json_scalar(p, member.key);
    if (needs_quotes) str_add_char(p->t, &p->out, '"');
    str_add(p->t, &p->out, p->style->after_key);
    add_json(p, member.value);
}

static const struct dict *sorted_by_key(struct tpl *t, struct value v) {
    const struct list items = list_sort(t, dict_items(t, v.dict), value_to_list(t, v), false);
    struct dict *sorted = dict_create(t, v.dict->n);
    for (size_t i = 0; i < list_length(items); i++) {
        const struct list pair = list_at(items, i).list;
        dict_set(t, sorted, list_at(pair, 0), list_at(pair, 1));
    }
    return sorted;
}

static void add_json(struct json_printer *p, struct value v) {
    if (v.kind != VALUE_DICT && v.kind != VALUE_LIST && v.kind != VALUE_TUPLE) {
        add_json_scalar(p, v);
        return;
    }
    const struct dict *members = NULL;
    if (v.kind == VALUE_DICT) members = p->style->sort_keys ? sorted_by_key(p->t, v) : v.dict;
    const size_t n = value_length(p->t, v);

    tpl_enter(p->t);
    str_add_char(p->t, &p->out, members ? '{' : '[');
    p->level++;
    for (size_t i = 0; i < n; i++) {
        if (i) str_add(p->t, &p->out, p->style->after_item);
        add_json_break(p);
        if (members)
            add_json_member(p, members->entries[i]);
        else
            add_json(p, list_at(v.list, i));
    }
    p->level--;
    if (n) add_json_break(p);
    str_add_char(p->t, &p->out, members ? '}' : ']');
    tpl_leave(p->t);
}

struct str print_json(struct tpl *t, struct value v, const struct json_style *style) {
    struct json_printer p = {.t = t, .style = style};
    add_json(&p, v);
    return p.out;
}
