/* log.h: one-line notes for the operator, on stderr. Any thread. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include "base/error.h"

void log_info(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);

#endif
