/* fp8.h: how every back end reads an E4M3 number. Its sign goes to bit 15 of an F16, and its other
 * bits to 13 and below. That F16 is FP8_UNIT times too small, subnormals included, and a scale
 * makes up for it. */
#ifndef KERNELS_FP8_H
#define KERNELS_FP8_H

#define FP8_UNIT 256.0f

enum { FP8_IN_F16 = 0xbf80 }; /* the bits that it takes */

#endif
