/* The matmul ops: sharing panels out among threads, and what becomes of their sums.
 *
 * Shapes   x: [T, K]. w: [N, K], any N. y: [T, N].
 * Threads  A task is one panel times one band of rows. Neighbouring tasks share the band, which
 *          stays in the L2 cache while the weights stream past. A variant may join several of them
 *          into a block, whose bands all pass by a panel while that is in the cache.
 * Bytes    The weights once for each band, or for each block of bands.
 * Order    That of panel.h; then the bias or the residual is added. */
#include "kernels/cpu/simd/panel.h"

struct matmul_job {
    const struct cpu *cpu;
    const struct matrix *w;
    const struct input *x;
    int n_rows, n_panels;
    panel_fn *variant;

    float *y; /* y = W x + addend, where the addend's stride is 0 for a bias */
    const float *addend;
    size_t y_stride, addend_stride;

    const struct input *gated; /* or, for swiglu */
};

static int panels_in(const struct segment *s) { return ceil_div(s->n_rows, PANEL_ROWS); }

static void multiply(float sums[][PANEL_ROWS], const struct matmul_job *job,
                     const struct segment *s, int panel, int first_row) {
    multiply_panel(sums, s, panel, job->x, job->n_rows, first_row, job->variant);
}

static void matmul_task(const void *arg, int task, int thread) {
    const struct matmul_job *job = arg;
    const int first_row = task / job->n_panels * BAND_ROWS;
    const struct segment *s = job->w->segments;
    int panel = task % job->n_panels;
    for (; panel >= panels_in(s); s++) panel -= panels_in(s);

    float(*sums)[PANEL_ROWS] = cpu_scratch(job->cpu, thread);
    multiply(sums, job, s, panel, first_row);

    const int column = s->first_row + panel * PANEL_ROWS;
    const int n_columns = min_int(PANEL_ROWS, s->n_rows - panel * PANEL_ROWS);
    for (int r = 0; r < min_int(BAND_ROWS, job->n_rows - first_row); r++) {
        const size_t row = (size_t)first_row + (size_t)r;
        float *y = job->y + row * job->y_stride + column;
        const float *addend = job->addend ? job->addend + row * job->addend_stride + column : NULL;
        if (n_columns < PANEL_ROWS) {
            for (int i = 0; i < n_columns; i++) y[i] = addend ? sums[r][i] + addend[i] : sums[r][i];
            continue;
        }
        UNROLL
        for (int i = 0; i < PANEL_ROWS; i += LANES)
            vstore(y + i, addend ? vload(sums[r] + i) + vload(addend + i) : vload(sums[r] + i));
    }
}

static void swiglu_task(const void *arg, int task, int thread) {
    const struct matmul_job *job = arg;
    const int first_row = task / job->n_panels * BAND_ROWS, panel = task % job->n_panels;
    float(*gate)[PANEL_ROWS] = cpu_scratch(job->cpu, thread), (*up)[PANEL_ROWS] = gate + BAND_ROWS;
    multiply(gate, job, &job->w->segments[0], panel, first_row);
    multiply(up, job, &job->w->segments[1], panel, first_row);

    for (int r = 0; r < min_int(BAND_ROWS, job->n_rows - first_row); r++) {
        vfloat block[BLOCK_VECTORS];
        swiglu_block(block, gate[r], up[r]);
        input_put(job->gated, job->n_rows, first_row + r, panel * PANEL_ROWS, block);
    }
}

struct block_job {
    const struct matmul_job *whole;
    task_fn *task;
    struct blocking size;
    int n_bands, n_across; /* blocks side by side in a band */
};

static void block_task(const void *arg, int block, int thread) {
    const struct block_job *job = arg;
    const int n_panels = job->whole->n_panels;
    const int first_band = block / job->n_across * job->size.n_bands;
    const int first_panel = block % job->n_across * job->size.n_panels;
    const int end_band = min_int(job->n_bands, first_band + job->size.n_bands);
    const int end_panel = min_int(n_panels, first_panel + job->size.n_panels);
    for (int panel = first_panel; panel < end_panel; panel++)
        for (int band = first_band; band < end_band; band++)
            job->task(job->whole, band * n_panels + panel, thread);
}

static void run(struct matmul_job *job, task_fn *task, int n_segments) {
    for (int i = 0; i < n_segments; i++) job->n_panels += panels_in(&job->w->segments[i]);
    job->variant = ISA(panel_choose)(job->w, job->n_rows);
    const struct blocking size = ISA(blocking_choose)(job->w, job->n_rows);
    const int n_bands = ceil_div(job->n_rows, BAND_ROWS);
    if (size.n_bands * size.n_panels == 1) {
        threads_run(job->cpu->threads, task, job, job->n_panels * n_bands);
        return;
    }
    const struct block_job blocks = {job, task, size, n_bands,
                                     ceil_div(job->n_panels, size.n_panels)};
    threads_run(job->cpu->threads, block_task, &blocks,
                blocks.n_across * ceil_div(n_bands, size.n_bands));
}

static struct matmul_job step_job(struct backend *be, const struct tensor *x,
                                  const struct matrix *w) {
    return (struct matmul_job){
        .cpu = (struct cpu *)be, .w = w, .x = x->data, .n_rows = be->batch->n_rows};
}

void ISA(matmul_rows)(const struct cpu *cpu, float *y, size_t y_stride, const struct input *x,
                      int n_rows, const struct matrix *w) {
    struct matmul_job job = {
        .cpu = cpu, .w = w, .x = x, .n_rows = n_rows, .y = y, .y_stride = y_stride};
    run(&job, matmul_task, w->n_segments);
}

void ISA(matmul)(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct matrix *w, const struct vector *bias) {
    struct matmul_job job = step_job(be, x, w);
    job.y = y->data;
    job.y_stride = plain_stride(y->width);
    job.addend = bias ? bias->values : NULL;
    run(&job, matmul_task, w->n_segments);
}

void ISA(matmul_add)(struct backend *be, struct tensor *y, const struct tensor *x,
                     const struct matrix *w) {
    struct matmul_job job = step_job(be, x, w);
    job.addend = job.y = y->data;
    job.addend_stride = job.y_stride = plain_stride(y->width);
    run(&job, matmul_task, w->n_segments);
}

void ISA(swiglu)(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct matrix *gate_up) {
    struct matmul_job job = step_job(be, x, gate_up);
    job.gated = y->data;
    run(&job, swiglu_task, 1);
}
