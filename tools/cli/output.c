#include "tools/cli/output.h"

#include "base/utf8.h"

#include <stdlib.h>
#include <unistd.h>

static void write_for_terminal(FILE *out, const char *text, size_t n_bytes) {
    for (size_t i = 0; i < n_bytes;) {
        uint32_t code = 0;
        const int n = utf8_decode(text + i, n_bytes - i, &code);
        if (n <= 0 || (code >= 0x7f && code <= 0x9f))
            fputs(UTF8_REPLACEMENT, out);
        else if (code >= 0x20 || code == '\n' || code == '\t')
            fwrite(text + i, 1, (size_t)n, out);
        else if (code != '\r')
            fprintf(out, "\xe2\x90%c", (int)(0x80 + code)); /* its picture, U+2400 + code */
        i += n == 0 ? n_bytes - i : (size_t)abs(n);
    }
}

void output_text(FILE *out, const char *text, size_t n_bytes) {
    if (n_bytes == 0) return;
    if (isatty(fileno(out)))
        write_for_terminal(out, text, n_bytes);
    else
        fwrite(text, 1, n_bytes, out);
}
