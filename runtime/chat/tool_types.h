/* tool_types.h: which JSON types a tool's schema allows for an argument, as XML does not show. */
#ifndef RUNTIME_CHAT_TOOL_TYPES_H
#define RUNTIME_CHAT_TOOL_TYPES_H

#include "base/json_types.h"

#include <stdbool.h>

/* The tool of that name in an array in OpenAI's form, or NULL. */
const json_t *tool_find(const json_t *tools, const char *name, size_t n_bytes);

bool tool_is_strict(const json_t *tool);

/* Whether the tool, which may be NULL, lists that parameter or lists none. */
bool tool_expects(const json_t *tool, const char *key);

/* A set of types, never empty. It is TYPE_ANY where the schema does not say, or `tool` is NULL.
 * The work is bounded, however the schema refers to itself. */
unsigned tool_argument_types(const json_t *tool, const char *key);

/* Whether an "enum" or a "const" of the argument has that very string. */
bool tool_argument_lists(const json_t *tool, const char *key, const char *text, size_t n_bytes);

#endif
