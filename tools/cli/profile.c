#include "tools/cli/profile.h"

#include "base/json_build.h"

static double outside_ms(const struct profile *p) {
    double ms = p->ms;
    for (int i = 0; i < p->n_rows; i++) ms -= p->rows[i].ms;
    return ms;
}

static double weight_bytes(const struct profile_row *row) {
    return (double)row->n_calls * (double)matrix_bytes(row->matrix);
}

static double flop(const struct profile_row *row) {
    const struct matrix *m = row->matrix;
    int n_outputs = 0; /* a shared head's n_rows counts the other shards' too */
    for (int i = 0; i < m->n_segments; i++) n_outputs += m->segments[i].n_rows;
    return 2.0 * (double)row->n_rows * n_outputs * m->n_cols;
}

/* ---- Text ---- */

static void print_row(const struct profile *p, const struct profile_row *row, bool has_times) {
    const double n_steps = (double)p->n_steps;
    char op[32];
    snprintf(op, sizeof op, "%s%s", row->is_draft ? "draft " : "", row->op);
    printf("%-20s %7.1f %7.1f", op, (double)row->n_calls / n_steps,
           (double)row->n_rows / (double)row->n_calls);
    if (has_times) printf(" %9.3f %5.1f%%", row->ms / n_steps, 100 * row->ms / p->ms);
    if (has_times && row->matrix && row->ms > 0)
        printf(" %7.1f %8.1f", weight_bytes(row) / row->ms / 1e6, flop(row) / row->ms / 1e6);
    if (row->matrix) {
        const struct matrix_name name = matrix_name(row->matrix);
        printf("  %s %s", name.shape, name.layouts);
    }
    putchar('\n');
}

static void print_phase(const char *phase, const struct profile *p, bool has_times) {
    if (!p->n_steps) return;
    const double n_steps = (double)p->n_steps;
    printf("\n%s: the mean of %lld steps", phase, (long long)p->n_steps);
    if (has_times) printf(", %.3f ms", p->ms / n_steps);
    printf("\n%-20s %7s %7s", "op", "calls", "rows");
    if (has_times) printf(" %9s %6s %7s %8s", "ms", "share", "GB/s", "GFLOP/s");
    puts("  matrix");
    for (int i = 0; i < p->n_rows; i++) print_row(p, &p->rows[i], has_times);
    if (has_times)
        printf("%-36s %9.3f %5.1f%%\n", "outside ops", outside_ms(p) / n_steps,
               100 * outside_ms(p) / p->ms);
}

void cli_print_profile(const struct bench_result *result) {
    if (result->profile_clock == PROFILE_NO_CLOCK)
        puts("\nThe GPU is simulated, so the profile has no times, and those above mean nothing.");
    if (result->profile_clock == PROFILE_EVENTS)
        puts("\nOps are timed with GPU events, and launched one by one rather than replayed as a\n"
             "graph. That slows the figures above too.");
    print_phase("prefill", &result->prefill, result->profile_clock != PROFILE_NO_CLOCK);
    print_phase("decode", &result->decode, result->profile_clock != PROFILE_NO_CLOCK);
}

/* ---- JSON ---- */

static json_t *time_json(double ms, bool has_times) {
    return has_times ? json_real(ms) : json_null();
}

static json_t *row_json(const struct profile_row *row, bool has_times) {
    const struct matrix *m = row->matrix;
    const struct matrix_name name = m ? matrix_name(m) : (struct matrix_name){"", ""};
    /* clang-format off */
    return json_pack("{ss sb ss? ss? sI sI so so so}",
        "op", row->op,
        "draft", row->is_draft,
        "shape", m ? name.shape : NULL,
        "layouts", m ? name.layouts : NULL,
        "calls", (json_int_t)row->n_calls,
        "rows", (json_int_t)row->n_rows,
        "weight_bytes", m ? json_real(weight_bytes(row)) : json_null(),
        "flop", m ? json_real(flop(row)) : json_null(),
        "ms", time_json(row->ms, has_times));
    /* clang-format on */
}

static json_t *phase_json(const struct profile *p, bool has_times) {
    if (!p->n_steps) return json_null();
    json_t *ops = json_array();
    for (int i = 0; i < p->n_rows; i++) ops = json_with_item(ops, row_json(&p->rows[i], has_times));
    return json_pack("{sI so so so}", "steps", (json_int_t)p->n_steps, "ms",
                     time_json(p->ms, has_times), "outside_ms", time_json(outside_ms(p), has_times),
                     "ops", ops);
}

json_t *cli_profile_json(const struct bench_result *result) {
    static const char *const clocks[] = {
        [PROFILE_HOST_CLOCK] = "host", [PROFILE_EVENTS] = "events", [PROFILE_NO_CLOCK] = NULL};
    const bool has_times = result->profile_clock != PROFILE_NO_CLOCK;
    return json_pack("{ss? so so}", "clock", clocks[result->profile_clock], "prefill",
                     phase_json(&result->prefill, has_times), "decode",
                     phase_json(&result->decode, has_times));
}
