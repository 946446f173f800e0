#include "bench/kernels/compare.h"

#include <math.h>

bool compare_same_device(const struct saved *old, const struct backend *be) {
    return strcmp(old->device_detail, be->detail) == 0 && old->n_threads == be->options.n_threads;
}

static double drift(const struct work *w, const struct ceilings *a, const struct ceilings *b) {
    const double a_us = roofline(a, w).us, b_us = roofline(b, w).us;
    return a_us > 0 && b_us > 0 ? fmax(a_us / b_us, b_us / a_us) - 1 : 0;
}

static bool same_counters(const struct counters *a, const struct counters *b) {
    for (int i = 0; i < N_COUNTERS; i++)
        if (a->n[i] != b->n[i]) return false;
    return true;
}

size_t compare_results(struct change *out, const struct results *r, const struct saved *old,
                       bool same_device) {
    static const char *const verdicts[] = {[TIMING_NOISE] = "noise",
                                           [TIMING_FASTER] = "faster",
                                           [TIMING_SLOWER] = "slower",
                                           [TIMING_TOO_FEW] = "too few samples"};
    struct timing timing;
    struct counters unused;
    size_t n_shared = 0;
    for (size_t i = 0; i < r->n_items; i++)
        n_shared += saved_find(old, &r->items[i], &timing, &unused);

    for (size_t i = 0; i < r->n_items; i++) {
        const struct result *now = &r->items[i];
        struct change *c = &out[i];
        *c = (struct change){.verdict = "new"};
        if (!saved_find(old, now, &timing, &c->old_counters)) continue;
        if (old->is_simulated) {
            c->verdict = same_counters(&c->old_counters, &now->counters) ? "same" : "changed";
            continue;
        }
        c->old_us = timing_median_us(&timing);
        c->margin =
            COMPARE_MARGIN + (same_device ? drift(&now->work, &old->ceilings, &r->ceilings) : 0);
        c->verdict = verdicts[timing_compare(&timing, &now->timing, c->margin,
                                             COMPARE_RISK / (double)n_shared)];
    }
    return n_shared;
}
