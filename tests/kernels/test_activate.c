/* The activation op, into both kinds of tensor. */
#include "base/util.h"
#include "tests/support/rig.h"

#include <math.h>

enum { N_ROWS = 19 };

struct call {
    struct tensor *y, *x;
    enum activation activation;
    const float *input;
    float *output;
};

static void forward(struct backend *be, const void *arg) {
    const struct call *c = arg;
    op_write(be, c->x, c->input);
    op_activate(be, c->y, c->x, c->activation, -1.5f);
    op_read(be, c->output, c->y);
}

TEST_ON_DEVICES(activate, scales_and_squares_in_place_and_into_an_input) {
    static const int widths[] = {2, 32, 70, 96, 544};
    for (size_t w = 0; w < 2 * COUNT_OF(widths); w++) {
        const int width = widths[w / 2];
        const size_t n = (size_t)N_ROWS * (size_t)width;
        struct rig rig = rig_open(device, 2, N_ROWS);
        struct call c = {.x = rig_tensor(&rig, width, TENSOR_PLAIN),
                         .activation = w % 2 ? ACTIVATION_RELU2 : ACTIVATION_NONE,
                         .input = rig_floats(&rig, n, 1, 3),
                         .output = rig_array(&rig, n, sizeof(float))};
        c.y = width % BACKEND_WIDTH_STEP ? c.x : rig_tensor(&rig, width, TENSOR_MATMUL_INPUT);
        float *wanted = rig_array(&rig, n, sizeof(float));
        for (size_t i = 0; i < n; i++)
            wanted[i] = -1.5f * c.input[i] * (w % 2 ? fmaxf(c.input[i], 0) : 1);
        rig_load(&rig, (struct pool_shape){64, 1, .page_tokens = 32});

        rig_run(&rig, &(struct batch){.n_rows = N_ROWS}, forward, &c);

        expect_near(c.output, wanted, n, 1e-5, input_rounding(device), "y");
        rig_close(&rig);
    }
}
