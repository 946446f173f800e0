/* output.h: printing text that we did not write, and JSON results. */
#ifndef TOOLS_CLI_OUTPUT_H
#define TOOLS_CLI_OUTPUT_H

#include "base/json.h"
#include "tools/cli/cli.h"

#include <stdio.h>

/* Writes text from a model or a file. A pipe or a file gets the exact bytes. A terminal gets no
 * control character but newline and tab: a carriage return is left out, and each of the others
 * becomes a visible sign, so the text can neither move the cursor nor start an escape sequence. */
void output_text(FILE *out, const char *text, size_t n_bytes);

/* A JSON string, with invalid bytes replaced; null for NULL. NULL without memory, as from jansson.
 */
json_t *output_json_string(const char *text);

/* Takes `item` and gives `array` back; or frees both, and gives NULL, without memory. */
json_t *output_json_append(json_t *array, json_t *item);

/* The start of a --json result: its format, the format's version and pawl's. */
json_t *output_json_format(const char *format, int format_version);

/* That, then the model and all of `info`. */
json_t *output_json_head(const char *format, int format_version, const struct cli_call *call,
                         const struct pawl_info *info);

/* Prints the members of both objects as one line of JSON, and frees both. NULL for either, which
 * is how jansson fails, is PAWL_NO_MEMORY. */
bool output_json(json_t *head, json_t *body, struct pawl_error *err);

#endif
