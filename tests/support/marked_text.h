/* marked_text.h: a template's output in a form that a test can compare as one string. */
#ifndef TESTS_SUPPORT_MARKED_TEXT_H
#define TESTS_SUPPORT_MARKED_TEXT_H

#include "loader/template/template.h"

/* The text with each part that is data between « and ». Frees `out`. Valid until the next call. */
const char *marked_text(struct template_output *out);

#endif
