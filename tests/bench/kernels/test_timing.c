/* Verdicts on made-up samples. */
#include "base/util.h"
#include "bench/kernels/timing.h"

#include <criterion/criterion.h>
#include <math.h>

static const double MARGIN = 0.05, RISK = 0.01;

/* Times from `least` up, with the long tail that interruptions make. */
static struct timing made_up(int n_samples, double least, double noise, uint64_t seed) {
    struct timing t = {.n_samples = n_samples};
    for (int i = 0; i < n_samples; i++) {
        const double uniform = (double)((random_at(mix64(seed), (uint64_t)i) >> 11) + 1) * 0x1p-53;
        t.us[i] = least * (1 - noise * log(uniform));
    }
    return t;
}

static enum timing_verdict verdict(struct timing before, struct timing after) {
    return timing_compare(&before, &after, MARGIN, RISK);
}

Test(timing, the_median_and_the_spread_ignore_an_outlier) {
    const struct timing t = {5, {11, 900, 9, 10, 8}}, even = {4, {4, 1, 3, 2}}, one = {1, {7}};

    cr_expect_eq(timing_median_us(&t), 10);
    cr_expect_float_eq(timing_spread(&t), 0.1, 1e-12);
    cr_expect_eq(timing_median_us(&even), 2.5);
    cr_expect(timing_median_us(&one) == 7 && timing_spread(&one) == 0);
}

Test(timing, a_clear_change_is_found_in_its_direction) {
    cr_expect_eq(verdict(made_up(15, 100, 0.02, 1), made_up(15, 88, 0.02, 2)), TIMING_FASTER);
    cr_expect_eq(verdict(made_up(15, 100, 0.02, 1), made_up(9, 112, 0.02, 2)), TIMING_SLOWER);
}

Test(timing, the_same_change_is_noise_among_noisy_samples) {
    cr_expect_eq(verdict(made_up(15, 100, 0.5, 1), made_up(15, 88, 0.5, 2)), TIMING_NOISE);
}

Test(timing, a_steady_change_within_the_margin_is_noise) {
    cr_expect_eq(verdict(made_up(200, 100, 0.001, 1), made_up(200, 104, 0.001, 2)), TIMING_NOISE);
    cr_expect_eq(verdict(made_up(200, 100, 0.001, 1), made_up(200, 106, 0.001, 2)), TIMING_SLOWER);
}

Test(timing, one_huge_outlier_neither_makes_a_change_nor_hides_one) {
    struct timing same = made_up(15, 100, 0.02, 2), faster = made_up(15, 80, 0.02, 2);
    same.us[3] = faster.us[3] = 1e6;

    cr_expect_eq(verdict(made_up(15, 100, 0.02, 1), same), TIMING_NOISE);
    cr_expect_eq(verdict(made_up(15, 100, 0.02, 1), faster), TIMING_FASTER);
}

/* Two sets of 4 from one source fall wholly apart in 2 of their 70 orders, which is above RISK. */
Test(timing, few_samples_give_no_verdict_however_far_apart) {
    cr_expect_eq(verdict(made_up(4, 100, 0, 1), made_up(4, 1, 0, 2)), TIMING_TOO_FEW);
    cr_expect_eq(verdict(made_up(6, 100, 0, 1), made_up(6, 1, 0, 2)), TIMING_FASTER);
}

Test(timing, false_alarms_come_about_as_often_as_the_risk_says) {
    int n_alarms = 0;
    for (uint64_t trial = 0; trial < 4000; trial++) {
        const struct timing a = made_up(15, 100, 0.3, 2 * trial),
                            b = made_up(15, 100, 0.3, 2 * trial + 1);
        n_alarms += timing_compare(&a, &b, 0, 0.05) != TIMING_NOISE;
    }

    cr_expect(n_alarms > 130 && n_alarms < 230, "%d; the exact test has 181, give or take 13",
              n_alarms);
}
