#include "bench/kernels/timing.h"

#include "bench/samples.h"

#include <math.h>

static double quantile(const struct timing *t, double share) {
    struct timing sorted = *t;
    samples_sort(sorted.us, (size_t)t->n_samples);
    const double at = share * (t->n_samples - 1), below = sorted.us[(int)at];
    return below + (at - floor(at)) * (sorted.us[(int)ceil(at)] - below);
}

double timing_median_us(const struct timing *t) { return quantile(t, 0.5); }

double timing_spread(const struct timing *t) {
    return (quantile(t, 0.75) - quantile(t, 0.25)) / 2 / timing_median_us(t);
}

/* That one of two samples from the same source wins so many of their n * m pairs, or more. The
 * normal curve overstates a small chance, and so do ties: both err towards "noise". */
static double chance_of(double n_wins, int n, int m) {
    const double deviation = sqrt(n * m * (n + m + 1) / 12.0);
    return erfc((n_wins - 0.5 - n * m / 2.0) / deviation / M_SQRT2) / 2;
}

static double chance_of_lead(const struct timing *fast, const struct timing *slow, double margin) {
    double n_wins = 0;
    for (int i = 0; i < fast->n_samples; i++)
        for (int j = 0; j < slow->n_samples; j++)
            n_wins += fast->us[i] * (1 + margin) < slow->us[j];
    return chance_of(n_wins, fast->n_samples, slow->n_samples);
}

enum timing_verdict timing_compare(const struct timing *before, const struct timing *after,
                                   double margin, double risk) {
    const int n = before->n_samples, m = after->n_samples;
    if (chance_of(n * m, n, m) > risk / 2) return TIMING_TOO_FEW;
    if (chance_of_lead(after, before, margin) <= risk / 2) return TIMING_FASTER;
    return chance_of_lead(before, after, margin) <= risk / 2 ? TIMING_SLOWER : TIMING_NOISE;
}
