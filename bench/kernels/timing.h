/* timing.h: samples of the time that one call takes, and what can be concluded from them. */
#ifndef BENCH_KERNELS_TIMING_H
#define BENCH_KERNELS_TIMING_H

enum { TIMING_MAX_SAMPLES = 200 };

struct timing {
    int n_samples;                 /* at least 1 */
    double us[TIMING_MAX_SAMPLES]; /* in the order in which they were taken */
};

double timing_median_us(const struct timing *t);

/* Half the distance between the quartiles, as a share of the median. */
double timing_spread(const struct timing *t);

enum timing_verdict { TIMING_NOISE, TIMING_FASTER, TIMING_SLOWER, TIMING_TOO_FEW };

/* Whether `after` differs from `before` by a factor of more than 1 + margin, by a Mann-Whitney
 * test, which assumes nothing about the shape of the noise. `risk` is the chance of finding a
 * change where there is none. TIMING_TOO_FEW says that no samples of these sizes could show one. */
enum timing_verdict timing_compare(const struct timing *before, const struct timing *after,
                                   double margin, double risk);

#endif
