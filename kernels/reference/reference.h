/* reference.h: the back end that defines what each op means.
 *
 * Plain C on one thread, with weights widened to floats and sums taken in doubles. It is written
 * to be read and trusted: the other back ends are tested against it. */
#ifndef KERNELS_REFERENCE_REFERENCE_H
#define KERNELS_REFERENCE_REFERENCE_H

#include "kernels/backend.h"

struct backend *reference_create(const struct backend_options *options, struct pawl_error *err);

#endif
