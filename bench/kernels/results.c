#include "bench/kernels/results.h"

#include "base/clock.h"
#include "base/machine.h"
#include "base/mem.h"

#include <math.h>
#include <stdio.h>

static int select_variants(int *variants, const struct stand *s,
                           const struct selection *selection) {
    const int n_suited = stand_variants(s, variants);
    int n = 0;
    for (int i = 0; i < n_suited; i++)
        if (selection_takes_variant(selection, stand_variant_name(s, variants[i])))
            variants[n++] = variants[i];
    return n;
}

static bool time_all(struct result *out, struct stand *s, const int *variants, int n,
                     const struct results_plan *plan, bool has_cublas, struct pawl_error *err) {
    struct timing *timings = mem_array((size_t)n, sizeof *timings, err);
    double cublas_us = 0;
    const double start_ms = clock_ms(), waited_ms = machine_waited_ms();
    bool ok = timings && stand_time(timings, s, variants, n, &plan->timing, err);
    const double waited_share =
        stand_is_gpu(s) ? 0 : (machine_waited_ms() - waited_ms) / (clock_ms() - start_ms);
    ok = ok && (!has_cublas || !case_multiplies(&out->c) ||
                ceilings_time_cublas(&cublas_us, s, &out->c, err));
    for (int i = 0; i < n && ok; i++) {
        out[i].timing = timings[i];
        out[i].waited_share = fmin(waited_share, RESULT_MOST_WAITED);
        out[i].cublas_us = cublas_us;
    }
    mem_free(timings);
    return ok;
}

bool results_add_case(struct results *r, struct stand *s, const struct kernel_case *c,
                      const struct results_plan *plan, struct pawl_error *err) {
    if (!stand_mount(s, c, err)) return false;
    int variants[STAND_MAX_VARIANTS];
    const int n = select_variants(variants, s, &plan->selection);
    if (n == 0) return true;
    if (!stand_check(s, variants, n, err) ||
        !mem_grow(&r->items, &r->capacity, r->n_items + (size_t)n, sizeof *r->items, err))
        return false;

    const struct backend *be = stand_backend(s);
    struct result *out = r->items + r->n_items;
    for (int i = 0; i < n; i++) {
        out[i] = (struct result){*c, be->options.kv_type, stand_variant_name(s, variants[i]),
                                 .work = work_of(c, be)};
        if (be->is_simulated &&
            !counters_take(&out[i].counters, s, variants[i], plan->simulator_log, err))
            return false;
    }
    const bool has_cublas = stand_is_gpu(s) && r->ceilings.flop[ON_FLOATS] > 0;
    if (!be->is_simulated && !time_all(out, s, variants, n, plan, has_cublas, err)) return false;
    r->n_items += (size_t)n;
    return true;
}

void results_free(struct results *r) {
    mem_free(r->items);
    *r = (struct results){0};
}

struct case_text result_type(const struct result *r) {
    struct case_text t = case_layouts(&r->c);
    if (case_has_pages(&r->c)) snprintf(t.text, sizeof t.text, "%s", kv_type_name(r->kv_type));
    return t;
}
