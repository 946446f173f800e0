#include "base/c_locale.h"

#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static locale_t c_locale;

/* The C locale is built into the C library, so this allocates nothing. */
static void find_c_locale(void) { c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0); }

/* Affects this thread only. Returns the locale to go back to. */
static locale_t enter_c_locale(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_c_locale);
    return uselocale(c_locale);
}

double c_strtod(const char *text, char **end) {
    locale_t theirs = enter_c_locale();
    const double value = strtod(text, end);
    uselocale(theirs);
    return value;
}

int c_vsnprintf(char *out, size_t capacity, const char *format, va_list args) {
    locale_t theirs = enter_c_locale();
    const int n_bytes = vsnprintf(out, capacity, format, args);
    uselocale(theirs);
    return n_bytes;
}

int c_snprintf(char *out, size_t capacity, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int n_bytes = c_vsnprintf(out, capacity, format, args);
    va_end(args);
    return n_bytes;
}
