/* checksum.h: 64 bits that tell whether data has changed, at the speed of memory. It is no defence
 * against someone who chooses the data; digest.h is. The same on any little-endian machine. */
#ifndef BASE_CHECKSUM_H
#define BASE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* `seed` can be the checksum of what came before. The result depends on where the data is cut. */
uint64_t checksum(uint64_t seed, const void *data, size_t n_bytes);

#endif
