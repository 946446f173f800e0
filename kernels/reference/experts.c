/* A mixture of experts, one row at a time. */
#include "kernels/reference/ops.h"

static void enter_expert(float *inside, const float *x, const struct experts *e, int expert) {
    const int n = e->routing->expert_width;
    for (int i = 0, row = expert * n; i < n; i++, row++) {
        const double first = reference_output(e->up, row, x);
        if (e->up->n_segments == 1)
            inside[i] = (float)reference_relu2(first);
        else
            inside[i] = (float)(reference_silu(first) *
                                reference_output(e->up, e->up->segments[1].first_row + row, x));
    }
}

void reference_experts(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct tensor *scores, const struct tensor *shared,
                       const struct experts *e) {
    const struct routing *r = e->routing;
    float *insides = r->data;
    for (int t = 0; t < be->batch->n_rows; t++) {
        struct pick picks[BACKEND_MAX_USED];
        host_route(picks, reference_row(scores, t), e);
        for (int k = 0; k < r->n_used; k++)
            if (pick_is_held(picks[k], r))
                enter_expert(insides + k * r->expert_width, reference_row(x, t), e,
                             picks[k].expert);

        for (int i = 0; i < r->width; i++) {
            double sum = y->use == TENSOR_PLAIN ? reference_row(y, t)[i] : 0;
            for (int k = 0; k < r->n_used; k++)
                if (pick_is_held(picks[k], r))
                    sum +=
                        picks[k].weight * reference_output(e->down, picks[k].expert * r->width + i,
                                                           insides + k * r->expert_width);
            if (shared)
                sum += reference_sigmoid(reference_row(scores, t)[r->n_experts]) *
                       reference_row(shared, t)[i];
            reference_row(y, t)[i] = (float)sum;
        }
    }
}
