/* output.h: printing text that we did not write. */
#ifndef TOOLS_CLI_OUTPUT_H
#define TOOLS_CLI_OUTPUT_H

#include <stdio.h>

/* Writes text from a model or a file. A pipe or a file gets the exact bytes. A terminal gets no
 * control character but newline and tab: a carriage return is left out, and each of the others
 * becomes a visible sign, so the text can neither move the cursor nor start an escape sequence. */
void output_text(FILE *out, const char *text, size_t n_bytes);

#endif
