/* What the times of past steps say about chunks and waits. */
#include "runtime/sched/rates.h"

#include <criterion/criterion.h>
#include <math.h>

/* A step takes 25 ms for its weights, or 1.7 ms for each row, whichever is longer. */
Test(rates, chunks_settle_at_the_time_target) {
    struct rates rates = {0};
    struct chunk_target target = {.most_tokens = 512, .n_decoding = 1, .decode_ms = 25};
    double ms = 0, longest_ms = 0;
    rates_note_prompts(&rates, 3, 0.1); /* which looked almost free */
    for (int step = 0; step < 30; step++) {
        const int n = rates_chunk(&rates, target);
        ms = fmax(25, 1.7 * (n + 1));
        longest_ms = fmax(longest_ms, ms);
        rates_note_prompts(&rates, n, ms - 25);
    }
    cr_expect(ms > 70 && ms < 80 && longest_ms < 100, "%g ms, and at most %g", ms, longest_ms);

    target.step_ms = 1e9;
    cr_expect_eq(rates_chunk(&rates, target), 512);
    target.step_ms = 1, target.n_decoding = 0;
    cr_expect_eq(rates_chunk(&rates, target), 512, "no reply is waiting");
}

Test(rates, small_steps_do_not_make_long_prompts_look_slow) {
    struct rates rates = {0};
    const struct backlog backlog = {.n_prompt_tokens = 100000};
    rates_note_prompts(&rates, 5, 20);
    cr_expect_eq(rates_wait_ms(&rates, backlog), 0, "too little is known");

    for (int i = 0; i < 8; i++) rates_note_prompts(&rates, 512, 512);
    for (int i = 0; i < 20; i++) rates_note_prompts(&rates, 5, 20);

    cr_expect_float_eq(rates_wait_ms(&rates, backlog), 100e3, 15e3);
}
