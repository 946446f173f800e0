/* input.h: reading a text that a person saved or piped in. */
#ifndef TOOLS_CLI_INPUT_H
#define TOOLS_CLI_INPUT_H

#include "base/buf.h"

/* Reads the file, or stdin for "-", into an empty `out`, less its byte order mark and its last
 * line end. UTF-16 and binary data are PAWL_BAD_INPUT; other invalid UTF-8 gets a warning. */
bool input_read_text(struct buf *out, const char *path, struct pawl_error *err);

/* Removes `ending` from the text. False if the text does not end so. */
bool input_drop_ending(struct buf *text, const char *ending);

/* What to call `path` in a message. */
const char *input_name(const char *path);

#endif
