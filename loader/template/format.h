/* format.h: Python's two format languages, with the flags, widths and precisions in common use. */
#ifndef LOADER_TEMPLATE_FORMAT_H
#define LOADER_TEMPLATE_FORMAT_H

#include "loader/template/dict.h"

/* format % operand, where the operand is a tuple, a dict or a single value. */
struct str format_percent(struct tpl *t, struct str format, struct value operand);

/* format.format(...), with arguments keyed by position and by name. */
struct str format_braces(struct tpl *t, struct str format, const struct dict *args);

#endif
