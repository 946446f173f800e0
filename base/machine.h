/* machine.h: what this process may use, with container limits taken into account. */
#ifndef BASE_MACHINE_H
#define BASE_MACHINE_H

#include <stddef.h>

/* At least 1: the affinity mask, cut down to the cgroup's quota. */
int machine_cores(void);

/* Bytes that can be filled now without swapping or meeting the cgroup's limit. */
size_t machine_free_bytes(void);

#endif
