/* What a comparison makes of a machine's drift, and of the number of cases. */
#include "bench/kernels/compare.h"

#include <criterion/criterion.h>

enum { N_RESULTS = 60 };

static struct result items[N_RESULTS];
static struct change changes[N_RESULTS];

/* Norms of different widths, all bound by memory. */
static struct results made_up(size_t n_items, int n_samples, double us, double memory_bytes) {
    for (size_t i = 0; i < n_items; i++) {
        items[i] =
            (struct result){.c = {CASE_RMSNORM, .width = 32 * (int)(i + 1), .batch = {1, 1, 0}},
                            .variant = "default",
                            .work = {.layer_bytes = 1e6},
                            .timing.n_samples = n_samples};
        for (int s = 0; s < n_samples; s++) items[i].timing.us[s] = us * (1 + s / 1e3);
    }
    return (struct results){{.memory_bytes = memory_bytes}, items, .n_items = n_items};
}

static struct saved saved_from(struct results r) {
    struct saved s = {.by_name = json_object(), .ceilings = r.ceilings};
    for (size_t i = 0; i < r.n_items; i++) {
        json_t *result = saved_result(&r.items[i], &r.ceilings);
        json_object_set_new(s.by_name, json_string_value(json_object_get(result, "name")), result);
    }
    return s;
}

static const char *first_verdict(const struct saved *old, struct results now, bool same_device) {
    compare_results(changes, &now, old, same_device);
    return changes[0].verdict;
}

Test(compare, a_slowdown_that_the_ceiling_shares_is_the_machines) {
    struct saved old = saved_from(made_up(1, 15, 100, 24e9));

    cr_expect_str_eq(first_verdict(&old, made_up(1, 15, 120, 24e9), true), "slower");
    cr_expect_str_eq(first_verdict(&old, made_up(1, 15, 120, 20e9), true), "noise");
    cr_expect_float_eq(changes[0].margin, COMPARE_MARGIN + 0.2, 1e-9);
    cr_expect_str_eq(first_verdict(&old, made_up(1, 15, 140, 20e9), true), "slower");
    cr_expect_str_eq(first_verdict(&old, made_up(1, 15, 120, 20e9), false), "slower",
                     "another device");
    saved_free(&old);
}

Test(compare, a_slowdown_that_waiting_for_a_core_explains_is_the_machines) {
    struct saved old = saved_from(made_up(1, 15, 100, 24e9));
    const struct results now = made_up(1, 15, 200, 24e9);

    items[0].waited_share = 0.5;
    cr_expect_str_eq(first_verdict(&old, now, true), "too busy");
    items[0].waited_share = 0.2;
    cr_expect_str_eq(first_verdict(&old, now, true), "slower");
    saved_free(&old);
}

Test(compare, more_cases_call_for_more_evidence_in_each) {
    struct saved old = saved_from(made_up(N_RESULTS, 7, 100, 24e9));

    cr_expect_str_eq(first_verdict(&old, made_up(1, 7, 50, 24e9), true), "faster");
    cr_expect_str_eq(first_verdict(&old, made_up(N_RESULTS, 7, 50, 24e9), true), "too few samples");
    saved_free(&old);
}

Test(compare, a_case_that_the_old_run_lacks_is_new) {
    struct saved old = saved_from(made_up(1, 15, 100, 24e9));
    const struct results now = made_up(2, 15, 100, 24e9);

    cr_expect_eq(compare_results(changes, &now, &old, true), 1);

    cr_expect_str_eq(changes[0].verdict, "noise");
    cr_expect_str_eq(changes[1].verdict, "new");
    saved_free(&old);
}
