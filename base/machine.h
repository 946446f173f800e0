/* machine.h: what this process may use, with container limits taken into account. */
#ifndef BASE_MACHINE_H
#define BASE_MACHINE_H

#include <stddef.h>
#include <stdint.h>

/* At least 1: the affinity mask, cut down to the cgroup's quota. */
int machine_cores(void);

/* Bytes that can be filled now without swapping or meeting the cgroup's limit. */
size_t machine_free_bytes(void);

/* "AMD EPYC 7571"; on Arm, whose kernel gives no names, "part 0xd0c"; or "unnamed". */
struct machine_name {
    char text[128];
};
struct machine_name machine_processor(void);

/* What the machine calls itself on the network. */
struct machine_name machine_host(void);

/* The same for all processes under one running kernel; and for those with one affinity mask. */
uint64_t machine_id(void);
uint64_t machine_core_set(void);

/* Allows as many open files as the system will. The usual 1,024 are too few for connections. */
void machine_raise_descriptor_limit(void);

/* The last-level caches of the cores in the affinity mask, together; 0 if unknown. */
size_t machine_cache_bytes(void);

/* How long this thread has so far been ready to run but without a core; 0 if unknown. */
double machine_waited_ms(void);

#endif
