/* Synthetic models, and their random weights. */
#include "base/util.h"
#include "loader/random_weights.h"
#include "runtime/pawl.h"

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <math.h>

/* The budget is beyond the machine, which gives a warning. */
Test(synthetic, each_model_has_the_published_model_s_sizes, .init = cr_redirect_stderr) {
    static const struct {
        const char *name;
        uint64_t n_parameters, kv_bytes_per_token;
        int n_recurrent_layers;
    } published[] = {
        {"qwen3.5-0.8b", 752393024, 12288, 18},  {"qwen3.5-9b", 8953803264, 32768, 24},
        {"qwen3.5-27b", 26895998464, 65536, 48}, {"qwen3.5-35b-a3b", 34660610688, 20480, 30},
        {"llama3.2-1b", 1235814400, 32768, 0},
    };
    for (size_t i = 0; i < COUNT_OF(published); i++) {
        const struct pawl_options options = {.size = sizeof options,
                                             .draft = "none",
                                             .synthetic = published[i].name,
                                             .device = "reference",
                                             .memory = (uint64_t)1 << 40};
        struct pawl_error err;

        struct pawl_info *info = pawl_inspect(&options, &err);

        cr_assert(info, "%s", err.message);
        cr_expect_eq(info->n_parameters, published[i].n_parameters, "%s", options.synthetic);
        cr_expect_eq(info->kv_bytes_per_token, published[i].kv_bytes_per_token);
        cr_expect_eq(info->n_recurrent_layers, published[i].n_recurrent_layers);
        pawl_free(info);
    }
}

enum { N_ROWS = 16, N_COLS = 1024 };

static void read_floats(float *out, const struct random_weights *w, int index) {
    void *memory = malloc(weight_row_bytes(N_COLS));
    const struct weight_row row = weight_row_at(memory, N_COLS);
    w->source.read(&w->source, index, &row);
    weight_row_to_floats(out, &row, w->source.layout, N_COLS);
    free(memory);
}

/* Rows of length 1 that are at right angles, as random ones nearly are: a product of two such has a
 * deviation of 1/32. */
Test(synthetic, weights_in_every_layout_keep_the_size_of_their_input) {
    for (int l = 0; l < LAYOUT_COUNT; l++) {
        const struct random_weights w =
            random_weights(layout_numbered(l), N_ROWS, N_COLS, (uint64_t)l);
        float first[N_COLS], row[N_COLS];
        read_floats(first, &w, 0);
        double squares = 0;
        for (int r = 1; r <= N_ROWS; r++) {
            read_floats(row, &w, r % N_ROWS);
            double product = 0;
            for (int i = 0; i < N_COLS; i++)
                product += row[i] * first[i], squares += row[i] * row[i];
            cr_expect(r == N_ROWS || fabs(product) < 0.2, "layout %d: %g", l, product);
        }
        cr_expect_arr_eq(row, first, sizeof row, "a row is the same when it is read again");
        cr_expect_float_eq(sqrt(squares / N_ROWS), 1, 0.2, "layout %d", l);
    }
}
