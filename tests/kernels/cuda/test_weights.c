/* Weights on their way to the GPU, and from there to cuBLAS, in more than one piece. */
#include "base/half.h"
#include "kernels/cuda/internal.h"
#include "tests/support/rig.h"

struct run {
    struct tensor *x, *y;
    struct matrix *w;
    float *input, *output;
};

static void look_up(struct backend *be, const void *arg) {
    const struct run *r = arg;
    op_embed(be, r->y, r->w);
    op_read(be, r->output, r->y);
}

/* All the weights of a row are one whole number, which tells the row from those near it. */
static void read_numbered_row(const struct weight_source *source, int row,
                              const struct weight_row *out) {
    memset(out->values, row % 16, (size_t)source->n_cols);
    for (int g = 0; g < source->n_cols / 32; g++) {
        out->scale[g] = f16_from_float((float)(row / 16 % 127 + 1));
        out->offset[g] = f16_from_float((float)(row / 16 % 5));
    }
}

Test(cuda_weights, a_matrix_larger_than_both_pinned_buffers_arrives_whole_on_cuda) {
    enum { N_COLS = 2048, N_ROWS = 54001, N_PROBES = 30 }; /* 66 MiB */
    struct rig rig = rig_open(rig_require("cuda"), 2, N_PROBES);
    const struct weight_source source = {
        {VALUES_INT4, SCALING_OFFSET}, N_ROWS, N_COLS, read_numbered_row, .done = NULL};
    const struct run r = {.y = rig_tensor(&rig, N_COLS, TENSOR_PLAIN),
                          .w = rig_matrix(&rig, (const struct weight_source *[]){&source}, 1),
                          .output = rig_array(&rig, (size_t)N_PROBES * N_COLS, sizeof(float))};
    int32_t tokens[N_PROBES];
    for (int i = 0; i < N_PROBES; i++) tokens[i] = N_ROWS - 1 - i * 1861;
    rig_load(&rig, RIG_NO_POOL);

    rig_run(&rig, &(struct batch){.n_rows = N_PROBES, .tokens = tokens}, look_up, &r);

    for (int i = 0; i < N_PROBES; i++) {
        const int strip = tokens[i] / 16, wanted = tokens[i] % 16 * (strip % 127 + 1) + strip % 5;
        cr_expect(r.output[i * N_COLS] == wanted && r.output[(i + 1) * N_COLS - 1] == wanted,
                  "row %d", tokens[i]);
    }
    rig_close(&rig);
}

static void read_huge_row(const struct weight_source *source, int row,
                          const struct weight_row *out) {
    memset(out->values, 0, (size_t)source->n_cols * sizeof(float));
    ((float *)out->values)[5] = row == 17 ? 1e5f : 65504;
}

Test(cuda_weights, a_weight_beyond_f16_is_refused_on_cuda) {
    for (int n_rows = 17; n_rows <= 18; n_rows++) {
        struct rig rig = rig_open(rig_require("cuda"), 2, 1);
        const struct weight_source source = {
            {VALUES_F32, SCALING_NONE}, n_rows, 32, read_huge_row, .done = NULL};
        rig_matrix(&rig, (const struct weight_source *[]){&source}, 1);
        struct pawl_error err;

        const bool loaded = backend_load(rig.be, RIG_NO_POOL, &err);

        cr_assert_eq(loaded, n_rows == 17);
        cr_expect(loaded || strstr(err.message, "[18, 32] matrix has a weight beyond 65504"));
        rig_close(&rig);
    }
}

static void read_hugely_scaled_row(const struct weight_source *source, int row,
                                   const struct weight_row *out) {
    memset(out->values, 0, (size_t)source->n_cols);
    memset(out->scale_factor, 0, (size_t)source->n_cols / 16);
    const float most = source->layout.values == VALUES_FP8 ? 146 : 12; /* of 448, and of 448 * 12 */
    out->f32_scale[0] = row == 17 ? -most - 1 : most;
}

Test(cuda_weights, a_scale_that_allows_a_weight_beyond_f16_is_refused_on_cuda) {
    static const struct layout layouts[] = {{VALUES_FP8, SCALING_F32}, {VALUES_FP4, SCALING_FP8}};
    for (int i = 0; i < 4; i++) {
        struct rig rig = rig_open(rig_require("cuda"), 2, 1);
        const struct weight_source source = {layouts[i / 2], 17 + i % 2, 32, read_hugely_scaled_row,
                                             .done = NULL};
        rig_matrix(&rig, (const struct weight_source *[]){&source}, 1);
        struct pawl_error err;

        const bool loaded = backend_load(rig.be, RIG_NO_POOL, &err);

        cr_assert_eq(loaded, source.n_rows == 17);
        cr_expect(loaded || strstr(err.message, "or a scale that allows one"));
        rig_close(&rig);
    }
}

static void multiply(struct backend *be, const void *arg) {
    const struct run *r = arg;
    op_write(be, r->x, r->input);
    op_matmul(be, r->y, r->x, r->w, NULL);
    op_read(be, r->output, r->y);
}

Test(cuda_weights, cublas_takes_a_large_matrix_a_slab_at_a_time_on_cuda) {
    enum {
        N_COLS = 64,
        N_OUTPUTS = 300,
        N_ROWS = BACKEND_FAST_PREFILL_ROWS,
        N = N_ROWS * N_OUTPUTS
    };
    struct pawl_error err;
    int version;
    if (!cuda_cublas_version(&version, NULL, &err)) cr_skip_test("%s", err.message);
    struct rig rig = rig_open_with(
        (struct backend_options){.device = "cuda", .max_rows = N_ROWS, .fast_prefill = true});
    const struct weight_source *source =
        rig_source(&rig, (struct layout){VALUES_INT5, SCALING_OFFSET}, N_OUTPUTS, N_COLS, 1);
    struct run r = {rig_tensor(&rig, N_COLS, TENSOR_MATMUL_INPUT),
                    rig_tensor(&rig, N_OUTPUTS, TENSOR_PLAIN), rig_matrix(&rig, &source, 1),
                    rig_floats(&rig, (size_t)N_ROWS * N_COLS, 2, 1), rig_floats(&rig, N, 3, 1)};
    const float *in_slabs = r.output;
    rig_load(&rig, RIG_NO_POOL);
    cuda_of(rig.be)->expanded_bytes = sizeof(uint16_t) * TILE_OUTPUTS * N_COLS;

    rig_run(&rig, &(struct batch){.n_rows = N_ROWS}, multiply, &r);
    r.output = rig_floats(&rig, N, 4, 1);
    rig_run(&rig, &(struct batch){.n_rows = N_ROWS - 1}, multiply, &r); /* too few for cuBLAS */

    expect_close(in_slabs, r.output, N - N_OUTPUTS, 1e-4, "y"); /* only the order of sums differs */
    rig_close(&rig);
}
