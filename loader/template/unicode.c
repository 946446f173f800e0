#include "loader/template/unicode.h"

#include "base/util.h"

#include <string.h>
#include <utf8proc.h>

enum { CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, CAPITAL_DOTTED_I = 0x130, DOT_ABOVE = 0x307 };

static bool in_categories(uint32_t code, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category((int32_t)code);
    return category >= first && category <= last;
}

bool unicode_is_space(uint32_t code) {
    if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
    return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool unicode_ends_line(uint32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

bool unicode_is_letter(uint32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool unicode_is_digit(uint32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool unicode_is_alphanumeric(uint32_t code) {
    return unicode_is_letter(code) ||
           in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool unicode_is_printable(uint32_t code) {
    return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool unicode_is_one_of(uint32_t code, const char *ascii) {
    return code && code < 0x80 && strchr(ascii, (int)code);
}

static bool is_upper(uint32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

static bool is_lower(uint32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

static bool is_cased(uint32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

/* Whether the nearest character before or after i, marks and apostrophes aside, has a case. */
static bool borders_cased(struct str s, size_t i, bool after) {
    while (after ? ++i < str_length(s) : i-- > 0) {
        const uint32_t code = str_code(s, i);
        if (!unicode_is_one_of(code, "'.:^`") && code != 0x2019 &&
            !in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN))
            return is_cased(code);
    }
    return false;
}

static void add_lower(struct tpl *t, struct str *out, struct str s, size_t i) {
    const uint32_t code = str_code(s, i), mark = str_marked(s, i) & STR_DATA;
    if (code == CAPITAL_SIGMA && borders_cased(s, i, false) && !borders_cased(s, i, true))
        str_add_char(t, out, FINAL_SIGMA | mark);
    else
        str_add_char(t, out, (uint32_t)utf8proc_tolower((int32_t)code) | mark);
    if (code == CAPITAL_DOTTED_I) str_add_char(t, out, DOT_ABOVE | mark);
}

/* utf8proc's case mappings are one to one. The letters that grow in upper case, such as the sharp
 * s and the ligatures, are those that grow under case folding. */
static void add_upper(struct tpl *t, struct str *out, struct str s, size_t i, bool title) {
    const uint32_t code = str_code(s, i), mark = str_marked(s, i) & STR_DATA;
    int32_t parts[4];
    int boundary = 0;
    utf8proc_ssize_t n_parts = 1;
    if (code >= 0x80 && !is_upper(code))
        n_parts = utf8proc_decompose_char((int32_t)code, parts, COUNT_OF(parts), UTF8PROC_CASEFOLD,
                                          &boundary);
    if (n_parts < 2 || n_parts > (utf8proc_ssize_t)COUNT_OF(parts)) {
        parts[0] = (int32_t)code;
        n_parts = 1;
    }
    for (utf8proc_ssize_t k = 0; k < n_parts; k++) {
        if (!title) parts[k] = utf8proc_toupper(parts[k]);
        if (title && k == 0) parts[k] = utf8proc_totitle(parts[k]);
        str_add_char(t, out, (uint32_t)parts[k] | mark);
    }
}

static bool is_raised(struct str s, size_t i, enum unicode_case to) {
    const uint32_t before = i ? str_code(s, i - 1) : ' ';
    switch (to) {
    case CASE_UPPER: return true;
    case CASE_CAPITALIZE: return i == 0;
    case CASE_TITLE: return !is_cased(before);
    case CASE_TITLE_JINJA: return unicode_is_space(before) || unicode_is_one_of(before, "-({[<");
    default: return false;
    }
}

struct str unicode_change_case(struct tpl *t, struct str s, enum unicode_case to) {
    struct str out = {0};
    tpl_scan(t, str_length(s));
    for (size_t i = 0; i < str_length(s); i++) {
        if (is_raised(s, i, to))
            add_upper(t, &out, s, i, to == CASE_CAPITALIZE || to == CASE_TITLE);
        else
            add_lower(t, &out, s, i);
    }
    return out;
}

bool unicode_has_case(struct tpl *t, struct str s, enum unicode_case wanted) {
    bool any = false;
    tpl_scan(t, str_length(s));
    for (size_t i = 0; i < str_length(s); i++) {
        const uint32_t code = str_code(s, i);
        if (!is_cased(code)) continue;
        if (!(wanted == CASE_UPPER ? is_upper(code) : is_lower(code))) return false;
        any = true;
    }
    return any;
}
