#include "tools/cli/kernel_table.h"

#include "base/field.h"

#include <stdio.h>

static void widen(int *width, const char *text) { *width = max_int(*width, (int)strlen(text)); }

static void print_names(const struct kernel_table *t, const char *op, const char *shape,
                        const char *type, const char *batch, const char *variant) {
    printf("%-14s %-*s %-*s %*s %-*s", op, t->shape_width, shape, t->type_width, type,
           t->batch_width, batch, t->variant_width, variant);
}

static void print_case(const struct kernel_table *t, const struct result *r) {
    print_names(t, case_op_name(r->c.op), case_shape(&r->c).text, result_type(r).text,
                case_batch_name(&r->c).text, r->variant);
}

static void print_ceilings(const struct ceilings *c, bool is_gpu) {
    if (c->memory_bytes == 0) return;
    printf("ceilings: memory %.1f GB/s", c->memory_bytes / 1e9);
    if (is_gpu && c->flop[ON_FLOATS] > 0) printf(", cuBLAS %.0f GFLOP/s", c->flop[ON_FLOATS] / 1e9);
    if (is_gpu && c->flop[ON_FLOATS] == 0) fputs("; none for arithmetic, without cuBLAS", stdout);
    if (!is_gpu) printf(", L1 cache %.0f GB/s; GFLOP/s:", c->cache_bytes / 1e9);
    for (int i = 0; i < N_ARITHMETICS && !is_gpu; i++)
        printf("%s %s %.0f", i ? "," : "", arithmetic_name(i), c->flop[i] / 1e9);
    putchar('\n');
}

struct kernel_table kernel_table_start(const struct stand *s, const struct ceilings *ceilings,
                                       const struct case_list *cases) {
    const struct backend *be = stand_backend(s);
    struct kernel_table t = {5, 4, 4, .is_simulated = be->is_simulated,
                             .has_cublas = stand_is_gpu(s) && ceilings->flop[ON_FLOATS] > 0};
    for (const struct kernel_case *c = cases->items; c < cases->items + cases->n_items; c++) {
        widen(&t.shape_width, case_shape(c).text);
        widen(&t.type_width, case_layouts(c).text);
        widen(&t.batch_width, case_batch_name(c).text);
    }
    for (int i = STAND_DEFAULT; stand_variant_name(s, i); i++)
        widen(&t.variant_width, stand_variant_name(s, i));

    printf("%s (%s)", be->name, be->detail);
    if (!stand_is_gpu(s))
        printf(", %d thread%s", be->options.n_threads, be->options.n_threads == 1 ? "" : "s");
    if (t.is_simulated)
        puts(": counters of one call, and no times");
    else
        printf("; calls go round %s\n", format_size(stand_rotate_bytes(s)).text);
    print_ceilings(ceilings, stand_is_gpu(s));
    puts("each case is first checked against the reference, on a sample of its rows and outputs\n");

    print_names(&t, "op", "shape", "type", "rows", "variant");
    if (t.is_simulated)
        printf(" %8s %12s %12s %8s %7s %9s %12s %9s\n", "launches", "read", "written", "of least",
               "sectors", "conflicts", "instructions", "mmas");
    else
        printf(" %10s %6s %8s %9s %s%s\n", "us", "spread", "GB/s", "GFLOP/s",
               t.has_cublas ? " cuBLAS us " : "", "roofline");
    fflush(stdout);
    return t;
}

static void print_counters(const struct result *r) {
    const double *n = r->counters.n;
    printf(" %8.0f %12.0f %12.0f %7.2fx %6.0f%% %9.0f %12.0f %9.0f", n[COUNTER_LAUNCHES],
           n[COUNTER_READ_BYTES], n[COUNTER_WRITTEN_BYTES],
           (n[COUNTER_READ_BYTES] + n[COUNTER_WRITTEN_BYTES]) / work_bytes(&r->work),
           100 * counters_sector_use(&r->counters), n[COUNTER_BANK_CONFLICTS],
           n[COUNTER_INSTRUCTIONS], n[COUNTER_MMAS]);
}

static void print_time(const struct kernel_table *t, const struct result *r, struct roof roof) {
    const double us = timing_median_us(&r->timing);
    printf(" %10.2f %5.1f%% %8.2f %9.2f", us, 100 * timing_spread(&r->timing),
           work_bytes(&r->work) / us / 1e3, work_flop(&r->work) / us / 1e3);
    if (r->cublas_us > 0)
        printf(" %10.2f", r->cublas_us);
    else if (t->has_cublas)
        printf(" %10s", "");
    if (roof.bound) printf(" %3.0f%% of %s", 100 * roof.us / us, roof.bound);
    if (r->waited_share > COMPARE_MARGIN) printf(" (busy %.0f%%)", 100 * r->waited_share);
}

void kernel_table_row(const struct kernel_table *t, const struct result *r,
                      const struct ceilings *ceilings) {
    print_case(t, r);
    if (t->is_simulated)
        print_counters(r);
    else
        print_time(t, r, roofline(ceilings, &r->work));
    putchar('\n');
    fflush(stdout);
}

static void print_change(const struct result *r, const struct change *c) {
    if (c->old_us > 0) {
        const double us = timing_median_us(&r->timing);
        printf(" %10.2f %10.2f %6.2fx %5.0f%%", c->old_us, us, c->old_us / us, 100 * c->margin);
    } else if (r->timing.n_samples > 0) {
        printf(" %10s %10.2f %14s", "", timing_median_us(&r->timing), "");
    }
    printf(" %s", c->verdict);
    for (int i = 0; i < N_COUNTERS && c->old_counters.n[COUNTER_LAUNCHES] > 0; i++)
        if (c->old_counters.n[i] != r->counters.n[i])
            printf(", %s %.0f to %.0f", counter_name(i), c->old_counters.n[i], r->counters.n[i]);
    putchar('\n');
}

void kernel_table_changes(const struct kernel_table *t, const struct results *r,
                          const struct change *changes) {
    putchar('\n');
    print_names(t, "op", "shape", "type", "rows", "variant");
    if (!t->is_simulated) printf(" %10s %10s %7s %6s", "old us", "us", "speed", "margin");
    puts(" verdict");
    for (size_t i = 0; i < r->n_items; i++) {
        print_case(t, &r->items[i]);
        print_change(&r->items[i], &changes[i]);
    }
}
