/* print.h: values as text, spelt as by Python's str, repr and json.dumps. */
#ifndef LOADER_TEMPLATE_PRINT_H
#define LOADER_TEMPLATE_PRINT_H

#include "loader/template/value.h"

struct str print_str(struct tpl *t, struct value v);
struct str print_repr(struct tpl *t, struct value v);

struct json_style {
    bool ensure_ascii, sort_keys, multiline;
    struct str indent, after_item, after_key;
};

struct str print_json(struct tpl *t, struct value v, const struct json_style *style);

#endif
