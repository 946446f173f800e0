#include "tools/cli/input.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/utf8.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static bool is_stdin(const char *path) { return strcmp(path, "-") == 0; }

const char *input_name(const char *path) { return is_stdin(path) ? "standard input" : path; }

static bool read_stdin(struct buf *out, struct pawl_error *err) {
    char chunk[16384];
    while (!out->failed && !feof(stdin) && !ferror(stdin))
        buf_add(out, chunk, fread(chunk, 1, sizeof chunk, stdin));
    if (ferror(stdin))
        return error_set(err, PAWL_IO, "cannot read standard input: %s", strerror(errno));
    return buf_check(out, err);
}

bool input_drop_ending(struct buf *text, const char *ending) {
    const size_t n = strlen(ending);
    if (text->n_bytes < n || memcmp(text->data + text->n_bytes - n, ending, n) != 0) return false;
    buf_truncate(text, text->n_bytes - n);
    return true;
}

/* Counted from 1; 0 if the whole text is valid. */
static size_t first_invalid_line(const struct buf *text) {
    size_t line = 1;
    for (size_t i = 0; i < text->n_bytes;) {
        uint32_t code;
        const int n = utf8_decode(text->data + i, text->n_bytes - i, &code);
        if (n <= 0) return line;
        line += code == '\n';
        i += (size_t)n;
    }
    return 0;
}

bool input_read_text(struct buf *out, const char *path, struct pawl_error *err) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (is_stdin(path) ? !read_stdin(out, err) : !file_read(out, path, err)) return false;
    if (text_starts_with(buf_text(out), "\xff\xfe") || text_starts_with(buf_text(out), "\xfe\xff"))
        return error_set(err, PAWL_BAD_INPUT, "%s is UTF-16; save it as UTF-8", input_name(path));
    if (memchr(buf_text(out), 0, out->n_bytes))
        return error_set(err, PAWL_BAD_INPUT,
                         "%s has NUL bytes, so it is UTF-16 or no text at all; give UTF-8 text",
                         input_name(path));

    if (text_starts_with(buf_text(out), byte_order_mark)) buf_consume(out, strlen(byte_order_mark));
    if (input_drop_ending(out, "\n")) input_drop_ending(out, "\r");
    const size_t line = first_invalid_line(out);
    if (line)
        log_warning("line %zu of %s is not valid UTF-8; such bytes are read as U+FFFD", line,
                    input_name(path));
    return true;
}
