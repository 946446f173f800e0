/* Methods of strings. Those of dicts, lists and loops are in methods.c. */
#include "loader/template/access.h"
#include "loader/template/builtin.h"
#include "loader/template/format.h"
#include "loader/template/unicode.h"

/* Variants, which combine. */
enum { FROM_END = 1, MUST_FIND = 2 };

enum char_class { CLASS_SPACE, CLASS_LETTER, CLASS_DIGIT, CLASS_ALPHANUMERIC };

static struct value change_case(struct tpl *t, const struct call *c) {
    return value_string(unicode_change_case(t, c->self.string, c->variant));
}

static struct value has_case(struct tpl *t, const struct call *c) {
    return value_bool(unicode_has_case(t, c->self.string, c->variant));
}

static struct value is_all(struct tpl *t, const struct call *c) {
    static bool (*const in_class[])(uint32_t code) = {
        [CLASS_SPACE] = unicode_is_space,
        [CLASS_LETTER] = unicode_is_letter,
        [CLASS_DIGIT] = unicode_is_digit,
        [CLASS_ALPHANUMERIC] = unicode_is_alphanumeric,
    };
    const struct str s = c->self.string;
    size_t n = 0;
    while (n < str_length(s) && in_class[c->variant](str_code(s, n))) n++;
    tpl_scan(t, n);
    return value_bool(n > 0 && n == str_length(s));
}

static struct value strip(struct tpl *t, const struct call *c) {
    if (!value_is_given(c->arg[0]))
        return value_string(str_strip(t, c->self.string, NULL, c->variant));
    const struct str chars = value_as_str(t, c->arg[0]);
    return value_string(str_strip(t, c->self.string, &chars, c->variant));
}

static struct value replace(struct tpl *t, const struct call *c) {
    const struct str old = value_as_str(t, c->arg[0]), with = value_as_str(t, c->arg[1]);
    return value_string(str_replace(t, c->self.string, old, with, builtin_int(t, c->arg[2], -1)));
}

static struct value join(struct tpl *t, const struct call *c) {
    const struct list parts = value_to_list(t, c->arg[0]);
    struct str out = {0};
    tpl_step(t, list_length(parts));
    for (size_t i = 0; i < list_length(parts); i++) {
        if (i) str_add(t, &out, c->self.string);
        str_add(t, &out, value_as_str(t, list_at(parts, i)));
    }
    return value_string(out);
}

static struct value format(struct tpl *t, const struct call *c) {
    return value_string(format_braces(t, c->self.string, c->args));
}

/* ---- Searching ---- */

/* The part of the string that the optional arguments `start` and `end` pick. */
static struct str searched_part(struct tpl *t, const struct call *c) {
    return access_slice(t, c->self, c->arg[1], c->arg[2], value_none()).string;
}

static bool has_affix(struct tpl *t, struct str s, struct str affix, bool at_end) {
    const size_t n = str_length(affix);
    tpl_step(t, 1);
    return n <= str_length(s) &&
           str_equal(t, at_end ? str_from(s, str_length(s) - n) : str_slice(s, 0, n), affix);
}

static struct value test_affix(struct tpl *t, const struct call *c) {
    const struct list affixes =
        c->arg[0].kind == VALUE_TUPLE ? c->arg[0].list : (struct list){{&c->arg[0], 1, NULL}};
    const struct str s = searched_part(t, c);
    for (size_t i = 0; i < list_length(affixes); i++)
        if (has_affix(t, s, value_as_str(t, list_at(affixes, i)), c->variant))
            return value_bool(true);
    return value_bool(false);
}

static struct value remove_affix(struct tpl *t, const struct call *c) {
    const struct str s = c->self.string, affix = value_as_str(t, c->arg[0]);
    if (!has_affix(t, s, affix, c->variant)) return c->self;
    const size_t n = str_length(affix);
    return value_string(c->variant ? str_slice(s, 0, str_length(s) - n) : str_from(s, n));
}

static struct value find(struct tpl *t, const struct call *c) {
    const size_t at =
        str_find(t, searched_part(t, c), value_as_str(t, c->arg[0]), c->variant & FROM_END);
    if (at == STR_NOT_FOUND && c->variant & MUST_FIND) tpl_fail(t, "the substring was not found");
    if (at == STR_NOT_FOUND) return value_int(-1);
    const struct value start = value_int(builtin_int(t, c->arg[1], 0));
    const struct str skipped = access_slice(t, c->self, value_none(), start, value_none()).string;
    return value_int((int64_t)(str_length(skipped) + at));
}

static struct value count(struct tpl *t, const struct call *c) {
    const struct str wanted = value_as_str(t, c->arg[0]);
    struct str rest = searched_part(t, c);
    if (!str_length(wanted)) return value_int((int64_t)str_length(rest) + 1);
    for (int64_t n = 0;; n++) {
        tpl_step(t, 1);
        const size_t at = str_find(t, rest, wanted, false);
        if (at == STR_NOT_FOUND) return value_int(n);
        rest = str_from(rest, at + str_length(wanted));
    }
}

/* ---- Splitting ---- */

/* Cuts `rest` at the n characters from `at`: returns the near side, and leaves the far one. */
static struct value cut(struct str *rest, size_t at, size_t n, bool from_end) {
    const struct str before = str_slice(*rest, 0, at), after = str_from(*rest, at + n);
    *rest = from_end ? before : after;
    return value_string(from_end ? after : before);
}

static size_t find_space(struct tpl *t, struct str s, bool last) {
    const size_t n = str_length(s);
    size_t i = 0;
    while (i < n && !unicode_is_space(str_code(s, last ? n - 1 - i : i))) i++;
    tpl_scan(t, i);
    return i == n ? STR_NOT_FOUND : last ? n - 1 - i : i;
}

static struct str separator_of(struct tpl *t, const struct call *c) {
    const struct str separator = value_as_str(t, c->arg[0]);
    if (!str_length(separator)) tpl_fail(t, "the separator is empty");
    return separator;
}

static struct value split(struct tpl *t, const struct call *c) {
    const bool from_end = c->variant, at_space = !value_is_given(c->arg[0]);
    const struct str separator = at_space ? STR_LITERAL(" ") : separator_of(t, c);
    const int64_t n_most = builtin_int(t, c->arg[1], -1);
    struct str rest = c->self.string;
    struct list parts = {0};
    for (;;) {
        if (at_space) rest = str_strip(t, rest, NULL, from_end ? STR_RIGHT : STR_LEFT);
        if ((int64_t)list_length(parts) == n_most) break;
        const size_t at =
            at_space ? find_space(t, rest, from_end) : str_find(t, rest, separator, from_end);
        if (at == STR_NOT_FOUND) break;
        list_add(t, &parts, cut(&rest, at, str_length(separator), from_end));
    }
    if (!at_space || str_length(rest)) list_add(t, &parts, value_string(rest));
    return access_slice(t, value_list(VALUE_LIST, parts), value_none(), value_none(),
                        value_int(from_end ? -1 : 1));
}

static struct value partition(struct tpl *t, const struct call *c) {
    const struct str s = c->self.string, separator = separator_of(t, c);
    size_t start = str_find(t, s, separator, c->variant), end = start + str_length(separator);
    if (start == STR_NOT_FOUND) start = end = c->variant ? 0 : str_length(s);
    struct list parts = {0};
    list_add(t, &parts, value_string(str_slice(s, 0, start)));
    list_add(t, &parts, value_string(str_slice(s, start, end)));
    list_add(t, &parts, value_string(str_from(s, end)));
    return value_list(VALUE_TUPLE, parts);
}

static struct value split_lines(struct tpl *t, const struct call *c) {
    struct list lines = {0};
    for (struct str rest = c->self.string; str_length(rest);)
        list_add(t, &lines, value_string(str_take_line(t, &rest, value_truth(c->arg[0]))));
    return value_list(VALUE_LIST, lines);
}

static const struct builtin methods[] = {
    {"capitalize", change_case, CASE_CAPITALIZE, 0, {0}},
    {"count", count, 0, 1, {"sub", "start", "end"}},
    {"endswith", test_affix, FROM_END, 1, {"suffix", "start", "end"}},
    {"find", find, 0, 1, {"sub", "start", "end"}},
    {"format", format, 0, BUILTIN_VARIADIC, {0}},
    {"index", find, MUST_FIND, 1, {"sub", "start", "end"}},
    {"isalnum", is_all, CLASS_ALPHANUMERIC, 0, {0}},
    {"isalpha", is_all, CLASS_LETTER, 0, {0}},
    {"isdecimal", is_all, CLASS_DIGIT, 0, {0}},
    {"isdigit", is_all, CLASS_DIGIT, 0, {0}},
    {"islower", has_case, CASE_LOWER, 0, {0}},
    {"isspace", is_all, CLASS_SPACE, 0, {0}},
    {"isupper", has_case, CASE_UPPER, 0, {0}},
    {"join", join, 0, 1, {"iterable"}},
    {"lower", change_case, CASE_LOWER, 0, {0}},
    {"lstrip", strip, STR_LEFT, 0, {"chars"}},
    {"partition", partition, 0, 1, {"sep"}},
    {"removeprefix", remove_affix, 0, 1, {"prefix"}},
    {"removesuffix", remove_affix, FROM_END, 1, {"suffix"}},
    {"replace", replace, 0, 2, {"old", "new", "count"}},
    {"rfind", find, FROM_END, 1, {"sub", "start", "end"}},
    {"rindex", find, FROM_END | MUST_FIND, 1, {"sub", "start", "end"}},
    {"rpartition", partition, FROM_END, 1, {"sep"}},
    {"rsplit", split, FROM_END, 0, {"sep", "maxsplit"}},
    {"rstrip", strip, STR_RIGHT, 0, {"chars"}},
    {"split", split, 0, 0, {"sep", "maxsplit"}},
    {"splitlines", split_lines, 0, 0, {"keepends"}},
    {"startswith", test_affix, 0, 1, {"prefix", "start", "end"}},
    {"strip", strip, STR_BOTH, 0, {"chars"}},
    {"title", change_case, CASE_TITLE, 0, {0}},
    {"upper", change_case, CASE_UPPER, 0, {0}},
    {0},
};

const struct builtin *string_method_find(struct str name) { return builtin_find(methods, name); }
