/* unicode.h: classes and cases of characters, as Python's str defines them. */
#ifndef LOADER_TEMPLATE_UNICODE_H
#define LOADER_TEMPLATE_UNICODE_H

#include "loader/template/str.h"

bool unicode_is_space(uint32_t code);
bool unicode_ends_line(uint32_t code);
bool unicode_is_letter(uint32_t code);
bool unicode_is_digit(uint32_t code); /* a decimal digit of any script */
bool unicode_is_alphanumeric(uint32_t code);
bool unicode_is_printable(uint32_t code);
bool unicode_is_one_of(uint32_t code, const char *ascii);

enum unicode_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE,       /* Python's: a word starts after any character that has no case */
    CASE_TITLE_JINJA, /* the filter's: a word starts after space, a hyphen or an opening bracket */
};

struct str unicode_change_case(struct tpl *t, struct str s, enum unicode_case to);

/* Whether there are cased characters, and all are CASE_LOWER or CASE_UPPER as asked. */
bool unicode_has_case(struct tpl *t, struct str s, enum unicode_case wanted);

#endif
