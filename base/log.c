#include "base/log.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* In one call, and so in one write: other processes may share stderr. */
static void write_line(const char *level, const char *format, va_list args) {
    char whole[1024];
    assert(strlen(format) < sizeof whole - sizeof "pawl: warning: \n");
    snprintf(whole, sizeof whole, "pawl: %s%s\n", level, format);
    vfprintf(stderr, whole, args);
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
