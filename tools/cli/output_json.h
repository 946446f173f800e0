/* output_json.h: the result that a command prints under --json. */
#ifndef TOOLS_CLI_OUTPUT_JSON_H
#define TOOLS_CLI_OUTPUT_JSON_H

#include "base/json.h"
#include "tools/cli/cli.h"

/* A JSON string, with invalid bytes replaced; null for NULL. NULL without memory, as from jansson.
 */
json_t *output_json_string(const char *text);

/* The start of a --json result: its format, the format's version and pawl's. */
json_t *output_json_format(const char *format, int format_version);

/* That, then the model and all of `info`. */
json_t *output_json_head(const char *format, int format_version, const struct cli_call *call,
                         const struct pawl_info *info);

/* Prints the members of both objects as one line of JSON, and frees both. NULL for either, which
 * is how jansson fails, is PAWL_NO_MEMORY. */
bool output_json(json_t *head, json_t *body, struct pawl_error *err);

#endif
