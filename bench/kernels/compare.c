#include "bench/kernels/compare.h"

#include <math.h>

/* Beyond this share of waiting, the margin is too wide for "noise" to mean that little changed. */
static const double TOO_BUSY = 0.2;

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
    struct result then;
    size_t n_shared = 0;
    for (size_t i = 0; i < r->n_items; i++) n_shared += saved_find(&then, old, &r->items[i]);

    for (size_t i = 0; i < r->n_items; i++) {
        const struct result *now = &r->items[i];
        struct change *c = &out[i];
        *c = (struct change){.verdict = "new"};
        if (!saved_find(&then, old, now)) continue;
        if (old->is_simulated) {
            c->old_counters = then.counters;
            c->verdict = same_counters(&then.counters, &now->counters) ? "same" : "changed";
            continue;
        }
        const double waited = fmax(then.waited_share, now->waited_share);
        c->old_us = timing_median_us(&then.timing);
        c->margin = COMPARE_MARGIN + waited / (1 - waited);
        if (same_device) c->margin += drift(&now->work, &old->ceilings, &r->ceilings);
        const enum timing_verdict verdict =
            timing_compare(&then.timing, &now->timing, c->margin, COMPARE_RISK / (double)n_shared);
        c->verdict = verdict == TIMING_NOISE && waited > TOO_BUSY ? "too busy" : verdicts[verdict];
    }
    return n_shared;
}
