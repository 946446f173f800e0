/* A mixture of experts: rows pick theirs, the picks are sorted into bands of one expert each, the
 * bands go through two matmuls, and each row sums what its picks came to.
 *
 * Shapes   x: [T, D]. up: one or two of [E * F, D]. down: [E * D, F]. scores: f32 [T, E].
 * Threads  In the matmuls a task is one panel of one band's expert. A thread's tasks are
 *          neighbours, so it streams through an expert, and gathers a band's rows only once.
 * Bytes    Each chosen expert once for each BAND_ROWS of its rows, which follow each other.
 * Order    That of panel.h, in which a row's place plays no part. Then one FMA for each pick, best
 *          first, and one for the shared expert. Last, that sum is added to y. */
#include "kernels/cpu/simd/panel.h"

#include <assert.h>

enum { TASK_ROWS = 8 };

struct experts_job {
    const struct cpu *cpu;
    struct tensor *y;
    const struct input *x;
    const struct tensor *scores, *shared;
    const struct experts *e;
    const struct routing *r;
    const struct routes *routes;
    int n_rows;
};

/* ---- Routing ---- */

static void route_task(const void *arg, int task, int thread) {
    const struct experts_job *job = arg;
    (void)thread;
    for (int row = task * TASK_ROWS; row < min_int(job->n_rows, (task + 1) * TASK_ROWS); row++)
        host_route(job->routes->picks + row * job->r->n_used, plain_row(job->scores, row), job->e);
}

/* Returns the number of bands. An expert's bands are of nearly one size. */
static int sort_picks(const struct routes *s, int n_picks, const struct routing *r) {
    int32_t places[BACKEND_MAX_EXPERTS];
    memset(places, 0, (size_t)r->held.n * sizeof *places);
    for (int i = 0; i < n_picks; i++)
        if (pick_is_held(s->picks[i], r)) places[s->picks[i].expert]++;
    int n_bands = 0;
    for (int expert = 0, first = 0; expert < r->held.n; expert++) {
        int n_left = places[expert];
        places[expert] = first;
        while (n_left > 0) {
            const int n = ceil_div(n_left, ceil_div(n_left, BAND_ROWS));
            s->bands[n_bands++] = (struct expert_band){expert, first, n};
            first += n, n_left -= n;
        }
    }
    for (int i = 0; i < n_picks; i++)
        if (pick_is_held(s->picks[i], r)) s->order[places[s->picks[i].expert]++] = i;
    return n_bands;
}

/* ---- The matmuls ---- */

/* An input of its own, in the room of `whole` from row `first` on. */
static struct input part_of(const struct input *whole, int first) {
    const size_t at = (size_t)first * (size_t)whole->n_blocks;
    return (struct input){whole->n_blocks, whole->int8 ? whole->int8 + at : NULL,
                          whole->floats ? whole->floats + at : NULL};
}

/* Only in the forms that the experts' weights read: the router's may call for another. */
static void gather(const struct input *to, const struct experts_job *job,
                   const struct expert_band *band) {
    const struct matrix *w = job->e->up;
    bool int8 = false, floats = false;
    for (int i = 0; i < w->n_segments; i++)
        *(layout_is_integer(w->segments[i].layout) ? &int8 : &floats) = true;
    assert((!int8 || to->int8) && (!floats || to->floats));
    for (int r = 0; r < band->n_rows; r++) {
        const int row = job->routes->order[band->first + r] / job->r->n_used;
        size_t from = input_index(job->x, job->n_rows, row, 0), at = (size_t)r;
        const size_t stride = input_index(job->x, job->n_rows, row, 1) - from;
        for (int block = 0; block < to->n_blocks; block++) {
            if (int8) to->int8[at] = job->x->int8[from];
            if (floats) to->floats[at] = job->x->floats[from];
            from += stride, at += (size_t)band->n_rows;
        }
    }
}

static void up_task(const void *arg, int task, int thread) {
    const struct experts_job *job = arg;
    const struct routes *s = job->routes;
    const struct matrix *w = job->e->up;
    const int n_panels = job->r->expert_width / PANEL_ROWS, panel = task % n_panels;
    const struct expert_band *band = &s->bands[task / n_panels];
    const struct input x = part_of(&s->gathered, thread * BAND_ROWS);
    if (s->gathered_band[thread] != task / n_panels) {
        s->gathered_band[thread] = task / n_panels;
        gather(&x, job, band);
    }

    float(*sums)[BAND_ROWS][PANEL_ROWS] = cpu_scratch(job->cpu, thread);
    for (int i = 0; i < w->n_segments; i++)
        multiply_panel(sums[i], &w->segments[i], band->expert * n_panels + panel, &x, band->n_rows,
                       0, ISA(panel_choose)(w, band->n_rows));

    const struct input inside = part_of(&s->inside, band->first);
    for (int r = 0; r < band->n_rows; r++) {
        vfloat block[BLOCK_VECTORS];
        if (w->n_segments == 2) {
            swiglu_block(block, sums[0][r], sums[1][r]);
        } else {
            UNROLL
            for (int v = 0; v < BLOCK_VECTORS; v++)
                block[v] = vrelu2(vload(sums[0][r] + v * LANES));
        }
        input_put(&inside, band->n_rows, r, panel * PANEL_ROWS, block);
    }
}

static float *output_of(const struct experts_job *job, int pick) {
    return job->routes->outputs + (size_t)pick * plain_stride(job->r->width);
}

static void down_task(const void *arg, int task, int thread) {
    const struct experts_job *job = arg;
    const struct routes *s = job->routes;
    const struct matrix *w = job->e->down;
    const int n_panels = job->r->width / PANEL_ROWS, panel = task % n_panels;
    const struct expert_band *band = &s->bands[task / n_panels];
    const struct input inside = part_of(&s->inside, band->first);
    float(*sums)[PANEL_ROWS] = cpu_scratch(job->cpu, thread);
    multiply_panel(sums, w->segments, band->expert * n_panels + panel, &inside, band->n_rows, 0,
                   ISA(panel_choose)(w, band->n_rows));
    for (int r = 0; r < band->n_rows; r++)
        memcpy(output_of(job, s->order[band->first + r]) + panel * PANEL_ROWS, sums[r],
               sizeof sums[r]);
}

/* ---- The sums ---- */

KERNEL void add_weighted(vfloat sum[BLOCK_VECTORS], const float *x, float weight) {
    UNROLL
    for (int v = 0; v < BLOCK_VECTORS; v++)
        sum[v] = vfma(vload(x + v * LANES), vsplat(weight), sum[v]);
}

static void sum_row(const struct experts_job *job, int row) {
    const struct routing *r = job->r;
    const float shared_weight =
        job->shared ? 1 / (1 + expf(-plain_row(job->scores, row)[r->n_experts])) : 0;
    for (int column = 0; column < r->width; column += LAYOUT_BLOCK) {
        vfloat sum[BLOCK_VECTORS] = {0};
        for (int pick = row * r->n_used; pick < (row + 1) * r->n_used; pick++)
            if (pick_is_held(job->routes->picks[pick], r))
                add_weighted(sum, output_of(job, pick) + column, job->routes->picks[pick].weight);
        if (job->shared) add_weighted(sum, plain_row(job->shared, row) + column, shared_weight);
        if (job->y->use == TENSOR_MATMUL_INPUT) {
            input_put(job->y->data, job->n_rows, row, column, sum);
            continue;
        }
        float *y = plain_row(job->y, row) + column;
        UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++)
            vstore(y + v * LANES, vload(y + v * LANES) + sum[v]);
    }
}

static void sum_task(const void *arg, int task, int thread) {
    const struct experts_job *job = arg;
    (void)thread;
    for (int row = task * TASK_ROWS; row < min_int(job->n_rows, (task + 1) * TASK_ROWS); row++)
        sum_row(job, row);
}

void ISA(experts)(struct backend *be, struct tensor *y, const struct tensor *x,
                  const struct tensor *scores, const struct tensor *shared,
                  const struct experts *e) {
    const struct routing *r = e->routing;
    const struct experts_job job = {(struct cpu *)be, y, x->data, scores, shared, e, r, r->data,
                                    be->batch->n_rows};
    struct threads *threads = job.cpu->threads;
    threads_run(threads, route_task, &job, ceil_div(job.n_rows, TASK_ROWS));
    const int n_bands = sort_picks(job.routes, job.n_rows * r->n_used, r);
    for (int i = 0; i < be->options.n_threads; i++) job.routes->gathered_band[i] = -1;
    threads_run(threads, up_task, &job, n_bands * (r->expert_width / PANEL_ROWS));
    threads_run(threads, down_task, &job, n_bands * (r->width / PANEL_ROWS));
    threads_run(threads, sum_task, &job, ceil_div(job.n_rows, TASK_ROWS));
}
