/* formats.h: the values of JSON Schema's `format` that can be enforced. Each takes the usual forms
 * of what its standard allows, and nothing that the standard forbids. */
#ifndef RUNTIME_GRAMMAR_FORMATS_H
#define RUNTIME_GRAMMAR_FORMATS_H

#include <stdint.h>

struct string_format {
    const char *name, *pattern;
    const char *second_pattern; /* must match too; or NULL */
    uint32_t max_length;        /* or 0 */
};

/* NULL if it is unknown. */
const struct string_format *string_format_find(const char *name);

#endif
