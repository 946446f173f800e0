#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

static void write_line(const char *level, const char *format, va_list args) {
    flockfile(stderr);
    fprintf(stderr, "pawl: %s", level);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    funlockfile(stderr);
}

void log_info(const char *format, ...) {
    va_list args;
    va_start(args, format);
    write_line("", format, args);
    va_end(args);
}

void log_warning(const char *format, ...) {
    va_list args;
    va_start(args, format);
    write_line("warning: ", format, args);
    va_end(args);
}
