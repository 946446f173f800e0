/* Launching a mixture of experts. The host never learns which are chosen: the grids have room for
 * any choice, and blocks without a band return at once. */
#include "kernels/cuda/internal.h"

/* Every band has a pick, and all but the last of each expert are full. */
int cuda_most_bands(const struct picks *p, int n_rows, int band_rows) {
    const int n_picks = n_rows * p->n_used;
    return min_int(n_picks, (n_picks + p->held.n * (band_rows - 1)) / band_rows);
}

/* Twice an expert's even share of the rows, so that most need only one band. */
static int band_rows_for(const struct routing *r, int n_rows) {
    const int wanted = min_int(n_rows, ceil_div(2 * n_rows * r->n_used, r->n_experts));
    return wanted <= LEAST_BAND_ROWS ? LEAST_BAND_ROWS : wanted <= 32 ? 32 : 64;
}

static void route(struct cuda *c, const struct routed *s, const struct tensor *scores,
                  const struct experts *e, int band_rows) {
    const struct route_args a = {.step = c->step,
                                 .picks = s->picks,
                                 .scores = floats_of(scores),
                                 .bias = e->bias ? e->bias->data : NULL,
                                 .sigmoid = e->sigmoid,
                                 .normalised = e->normalised,
                                 .scale = e->scale,
                                 .band_rows = band_rows,
                                 .arrivals = s->arrivals};
    const struct launch how = {.grid = {ceil_div(c->shape.n_rows, ROUTE_ROWS)},
                               .block = {ROUTE_THREADS}};
    cuda_launch(c, KERNEL_route, how, &a);
}

static void enter_experts(struct cuda *c, const struct routed *s, const struct tensor *x,
                          const struct experts *e, int band_rows) {
    const bool is_gated = e->up->n_segments == 2, is_fused = is_gated && cuda_fuses_swiglu(e->up);
    const struct matmul_args a = {.x = halves_of(x),
                                  .picks = s->picks,
                                  .picks_per_input = s->picks.n_used,
                                  .end = is_fused ? END_SWIGLU : END_STORE,
                                  .y = s->outputs,
                                  .gated = s->inside};
    cuda_routed_matmul(c, a, e->up, band_rows);
    if (is_fused) return;
    cuda_gate(c, (struct gate_args){.y = s->inside,
                                    .x = s->outputs,
                                    .width = e->routing->expert_width,
                                    .rows_each = s->picks.n_used,
                                    .kind = is_gated ? GATE_SWIGLU : GATE_RELU2,
                                    .scale = 1});
}

static void experts(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct tensor *scores, const struct tensor *shared,
                    const struct experts *e) {
    struct cuda *c = cuda_of(be);
    const struct routed *s = e->routing->data;
    const int band_rows = band_rows_for(e->routing, c->shape.n_rows);
    route(c, s, scores, e, band_rows);
    enter_experts(c, s, x, e, band_rows);
    const struct matmul_args down = {
        .x = s->inside, .picks = s->picks, .picks_per_input = 1, .end = END_STORE, .y = s->outputs};
    cuda_routed_matmul(c, down, e->down, band_rows);

    struct mix_args a = {.step = c->step,
                         .picks = s->picks,
                         .outputs = s->outputs,
                         .scores = floats_of(scores),
                         .width = e->routing->width};
    if (shared) a.shared = floats_of(shared);
    if (y->use == TENSOR_PLAIN)
        a.y = floats_of(y);
    else
        a.input = halves_of(y);
    const struct launch how = {.grid = {c->shape.n_rows, ceil_div(a.width, 4 * ROW_THREADS)},
                               .block = {ROW_THREADS}};
    cuda_launch(c, KERNEL_mix, how, &a);
}

void cuda_add_expert_ops(struct backend_ops *ops) { ops->experts = experts; }
