/* c_locale.h: reading and writing numbers with a decimal point, whatever locale the host program
 * has set. Each function is its namesake in the C library, run in the C locale.
 *
 * Threads: any. The program's locale is left as it is. */
#ifndef BASE_C_LOCALE_H
#define BASE_C_LOCALE_H

#include "base/error.h"

#include <stdarg.h>
#include <stddef.h>

double c_strtod(const char *text, char **end);
int c_vsnprintf(char *out, size_t capacity, const char *format, va_list args);
int c_snprintf(char *out, size_t capacity, const char *format, ...) PRINTF_LIKE(3);

#endif
