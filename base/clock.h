/* clock.h: the one clock for durations. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <time.h>

/* Milliseconds since a fixed moment. Never goes back. */
static inline double clock_ms(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec * 1e3 + (double)t.tv_nsec * 1e-6;
}

/* A moment of clock_ms(), for a wait on CLOCK_MONOTONIC. */
static inline struct timespec clock_timespec(double ms) {
    const long long ns = (long long)(ms * 1e6);
    return (struct timespec){.tv_sec = ns / 1000000000, .tv_nsec = ns % 1000000000};
}

#endif
