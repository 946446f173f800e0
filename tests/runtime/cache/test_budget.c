#include "runtime/cache/budget.h"

#include <criterion/criterion.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

/* 100 MiB are fixed; a state takes 10 MiB, and so do 320 tokens. */
static struct budget_request machine(size_t free_mib) {
    return (struct budget_request){
        .footprint = {.block_bytes = MIB, .page_tokens = 32, .state_blocks = 10},
        .fixed = {90 * MIB, 10 * MIB},
        .trained_context = 32000,
        .max_batch = 2,
        .free_bytes = free_mib * MIB};
}

static struct budget divide(struct budget_request r) {
    struct budget out;
    struct pawl_error err;
    cr_assert(budget_divide(&out, &r, &err), "%s", err.message);
    return out;
}

Test(budget, a_large_machine_gives_the_full_context_and_no_more_pool_than_is_useful) {
    const struct budget b = divide(machine(100000));
    cr_expect(b.context == 32000 && b.n_blocks == 1010);
}

Test(budget, a_small_machine_keeps_half_its_memory_and_shortens_the_context) {
    const struct budget b = divide(machine(300));
    cr_expect(b.n_blocks == 100 && b.context == 90 * 32);
}

Test(budget, a_gpu_gives_all_its_memory_up_to_a_full_batch_of_full_sequences) {
    struct budget_request small = machine(300), large = machine(100000);
    small.is_dedicated = large.is_dedicated = true;
    cr_expect(divide(small).n_blocks == 200 && divide(small).context == 190 * 32);
    cr_expect(divide(large).n_blocks == 2 * 1011 && divide(large).context == 32000);
}

Test(budget, a_context_that_was_asked_for_may_take_more_than_half) {
    struct budget_request r = machine(300);
    r.context = 150 * 32;
    cr_expect(divide(r).n_blocks == 160 && divide(r).context == r.context);
}

Test(budget, a_budget_that_was_given_is_used_whole) {
    struct budget_request r = machine(100000);
    r.memory_bytes = 150 * MIB;
    cr_expect(divide(r).n_blocks == 50 && divide(r).context == 40 * 32);
}

Test(budget, a_model_that_does_not_fit_is_refused_with_both_numbers) {
    struct budget_request r = machine(100000);
    r.memory_bytes = 150 * MIB;
    r.context = 3200;
    struct budget out;
    struct pawl_error err;
    cr_assert(!budget_divide(&out, &r, &err));
    cr_expect(strstr(err.message, "needs 210.0 MiB") && strstr(err.message, "budget is 150.0 MiB"),
              "%s", err.message);
}
