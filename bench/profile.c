#include "bench/profile.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/util.h"

#include <math.h>
#include <stdlib.h>

/* One call in the pass that is running. Call i lies between the device's marks 2 i and 2 i + 1. */
struct call {
    const char *op;
    const struct matrix *matrix;
    double started_ms, ended_ms; /* by clock_ms, for a back end that has no clock */
};

struct profiler {
    struct backend_ops ops; /* first, so that the back end's table leads here */
    const struct backend_ops *inner;
    struct setup *setup;
    bool replayed;

    struct profile *into; /* or NULL */
    double started_ms;
    bool is_draft;
    struct call *calls;
    size_t n_calls, capacity;

    bool failed;
    struct pawl_error err;
};

static const char HEAD[] = "head", PICK[] = "pick";

static struct profiler *profiler_of(struct backend *be) { return (struct profiler *)be->ops; }

/* ---- During a pass ---- */

static bool begin_call(struct backend *be, const char *op, const struct matrix *matrix) {
    struct profiler *p = profiler_of(be);
    if (!p->into || p->failed) return false;
    p->failed = !mem_grow(&p->calls, &p->capacity, p->n_calls + 1, sizeof *p->calls, &p->err);
    if (p->failed) return false;
    p->calls[p->n_calls] = (struct call){op, matrix, .started_ms = clock_ms()};
    if (p->inner->mark) p->inner->mark(be, 2 * (int)p->n_calls);
    return true;
}

static void end_call(struct backend *be) {
    struct profiler *p = profiler_of(be);
    if (p->inner->mark) p->inner->mark(be, 2 * (int)p->n_calls + 1);
    p->calls[p->n_calls++].ended_ms = clock_ms();
}

#define TIME_AS(name, op, matrix, ...)                                                             \
    const bool is_timed = begin_call(be, name, matrix);                                            \
    profiler_of(be)->inner->op(be, __VA_ARGS__);                                                   \
    if (is_timed) end_call(be)

#define TIME(op, matrix, ...) TIME_AS(#op, op, matrix, __VA_ARGS__)

static void embed(struct backend *be, struct tensor *y, const struct matrix *table) {
    TIME(embed, NULL, y, table);
}

static void rmsnorm(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct vector *gain, float eps) {
    TIME(rmsnorm, NULL, y, x, gain, eps);
}

static void join(struct backend *be, struct tensor *y, const struct tensor *embedded,
                 const struct tensor *hidden, const struct join *j) {
    TIME(join, NULL, y, embedded, hidden, j);
}

static void matmul(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *w, const struct vector *bias) {
    TIME(matmul, w, y, x, w, bias);
}

static void matmul_add(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct matrix *w) {
    TIME(matmul_add, w, y, x, w);
}

static void swiglu(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *gate_up) {
    TIME(swiglu, gate_up, y, x, gate_up);
}

static void activate(struct backend *be, struct tensor *y, const struct tensor *x,
                     enum activation activation, float scale) {
    TIME(activate, NULL, y, x, activation, scale);
}

static void experts(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct tensor *scores, const struct tensor *shared,
                    const struct experts *e) {
    TIME(experts, NULL, y, x, scores, shared, e);
}

static void rope_angles(struct backend *be, struct tensor *angles, const struct vector *frequency) {
    TIME(rope_angles, NULL, angles, frequency);
}

static void rope_and_cache(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                           const struct attention *a) {
    TIME(rope_and_cache, NULL, qkv, angles, a);
}

static void attention(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct attention *a) {
    TIME(attention, NULL, y, qkv, a);
}

static void conv(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct conv *c) {
    TIME(conv, NULL, y, x, c);
}

static void delta_net(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct tensor *gates, const struct delta_net *d) {
    TIME(delta_net, NULL, y, qkv, gates, d);
}

static void mamba(struct backend *be, struct tensor *y, const struct tensor *vbc,
                  const struct tensor *gates, const struct mamba *m) {
    TIME(mamba, NULL, y, vbc, gates, m);
}

static void sample(struct backend *be, const struct tensor *x, const struct matrix *head) {
    TIME_AS(HEAD, sample, head, x, head);
}

static void copy_weights(struct backend *be, const struct segment *to, const struct segment *from,
                         int n_cols) {
    TIME(copy_weights, NULL, to, from, n_cols);
}

static void reduce(struct backend *be, struct tensor *y, struct tensor *part,
                   struct reduction how) {
    TIME(reduce, NULL, y, part, how);
}

static void receive(struct backend *be, struct tensor *y) { TIME(receive, NULL, y); }

static void keep(struct backend *be, struct tensor *y, const struct tensor *x) {
    TIME(keep, NULL, y, x);
}

static void submit(struct backend *be, forward_fn *forward, const void *model) {
    struct profiler *p = profiler_of(be);
    p->n_calls = 0;
    p->is_draft = model != p->setup->model;
    if (p->into) p->into->n_steps += !p->is_draft && !be->batch->first_row;
    p->inner->submit(be, forward, model);
}

/* ---- After it ---- */

/* An op has a matrix in all its calls, or in none. */
static bool is_row_for(const struct profile_row *row, const struct profile_row *call) {
    return row->op == call->op && row->is_draft == call->is_draft &&
           (!row->matrix || matrix_same_shape(row->matrix, call->matrix));
}

static void add(struct profiler *p, const char *op, const struct matrix *matrix, int n_calls,
                int n_rows, double ms) {
    const struct profile_row first = {.op = op, .is_draft = p->is_draft, .matrix = matrix};
    struct profile_row *row = p->into->rows, *end = row + p->into->n_rows;
    while (row < end && !is_row_for(row, &first)) row++;
    if (row == p->into->rows + PROFILE_MAX_ROWS) {
        p->failed = !error_set(&p->err, PAWL_BAD_MODEL,
                               "the model has more than the %d shapes that a profile holds",
                               PROFILE_MAX_ROWS);
        return;
    }
    if (row == end) p->into->rows[p->into->n_rows++] = first;
    row->n_calls += n_calls;
    row->n_rows += n_rows;
    row->ms += ms;
}

static bool wait_and_add(struct backend *be, struct pawl_error *err) {
    struct profiler *p = profiler_of(be);
    if (!p->inner->wait(be, err)) return false;
    for (int i = 0; i < (int)p->n_calls; i++) {
        const struct call *c = &p->calls[i];
        const double ms = p->inner->marked_ms ? p->inner->marked_ms(be, 2 * i, 2 * i + 1)
                                              : c->ended_ms - c->started_ms;
        if (c->op != HEAD) {
            add(p, c->op, c->matrix, 1, be->batch->n_rows, ms);
        } else if (be->batch->n_samples) {
            const double pick_ms = fmin(be->sampling_ms, ms);
            const int n_rows = be->batch->n_samples;
            const int n_slices = be->slice_samples ? ceil_div(n_rows, be->slice_samples) : 1;
            add(p, HEAD, c->matrix, n_slices, n_rows, ms - pick_ms);
            add(p, PICK, NULL, n_slices, n_rows, pick_ms);
        }
    }
    return true;
}

/* ---- The profiler ---- */

struct profiler *profiler_create(struct setup *setup, struct pawl_error *err) {
    struct profiler *p = mem_alloc(sizeof *p, err);
    if (!p) return NULL;
    struct backend *be = setup->backend;
    *p = (struct profiler){*be->ops, be->ops, setup, .replayed = be->options.replay};
    p->ops.submit = submit;
    p->ops.wait = wait_and_add;
    p->ops.embed = embed;
    p->ops.rmsnorm = rmsnorm;
    p->ops.join = join;
    p->ops.matmul = matmul;
    p->ops.matmul_add = matmul_add;
    p->ops.swiglu = swiglu;
    p->ops.activate = activate;
    p->ops.experts = experts;
    p->ops.rope_angles = rope_angles;
    p->ops.rope_and_cache = rope_and_cache;
    p->ops.attention = attention;
    p->ops.conv = conv;
    p->ops.delta_net = delta_net;
    p->ops.mamba = mamba;
    p->ops.sample = sample;
    p->ops.copy_weights = copy_weights;
    p->ops.reduce = reduce;
    p->ops.receive = receive; /* the profile is rank 0's, which sends to no later stage */
    p->ops.keep = keep;
    be->ops = &p->ops;
    be->options.replay = false;
    return p;
}

void profiler_destroy(struct profiler *p) {
    if (!p) return;
    p->setup->backend->ops = p->inner;
    p->setup->backend->options.replay = p->replayed;
    mem_free(p->calls);
    mem_free(p);
}

void profiler_start(struct profiler *p, struct profile *into) {
    if (!p) return;
    p->into = into;
    p->started_ms = clock_ms();
}

static int costliest_first(const void *a, const void *b) {
    const struct profile_row *x = a, *y = b;
    return (x->ms < y->ms) - (x->ms > y->ms);
}

void profiler_stop(struct profiler *p) {
    if (!p || !p->into) return;
    p->into->ms += clock_ms() - p->started_ms;
    qsort(p->into->rows, (size_t)p->into->n_rows, sizeof *p->into->rows, costliest_first);
    p->into = NULL;
}

bool profiler_check(const struct profiler *p, struct pawl_error *err) {
    if (p && p->failed) *err = p->err;
    return !p || !p->failed;
}
