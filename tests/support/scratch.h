/* scratch.h: a temporary folder for one test. Give both functions to TestSuite. */
#ifndef TESTS_SUPPORT_SCRATCH_H
#define TESTS_SUPPORT_SCRATCH_H

#include <stddef.h>

void scratch_create(void);
void scratch_destroy(void);

/* Paths live until scratch_destroy. The name "" gives the folder itself. */
const char *scratch_path(const char *name);
const char *scratch_write(const char *name, const void *data, size_t n_bytes);
const char *scratch_write_text(const char *name, const char *text);

#endif
