/* kv_type.h: what a cached key or value is held as. Each back end has its own order within a page.
 *
 * KV_F16 clamps to the largest F16. KV_Q8_0 cuts one position's head into groups of KV_GROUP, and
 * holds each as int8s and one F16 scale:
 *   scale = f16(min(largest magnitude / 127, KV_MAX_SCALE)), or NaN unless all are finite;
 *   int8  = the integer in -127 .. 127 that is nearest to x * (1 / scale); 0 if the scale is.
 * No scale serves two positions, so writing a position leaves the others' bytes alone. */
#ifndef KERNELS_KV_TYPE_H
#define KERNELS_KV_TYPE_H

#include <stdbool.h>

enum kv_type { KV_F16, KV_F32, KV_Q8_0 };

enum { KV_GROUP = 32, KV_MAX_SCALE = 512 /* 127 times this is still a finite F16 */ };

/* The bytes of n values, a multiple of KV_GROUP. */
#define KV_BYTES(type, n)                                                                          \
    ((type) == KV_Q8_0 ? (n) + (n) / (KV_GROUP / 2) : (n) * ((type) == KV_F32 ? 4 : 2))

struct pawl_error;

/* A name of NULL stands for the default. */
bool kv_type_read(enum kv_type *type, const char *name, struct pawl_error *err);
const char *kv_type_name(enum kv_type type);

#endif
