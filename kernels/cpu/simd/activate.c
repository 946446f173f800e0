/* An activation and a scale, value by value.
 *
 * Shapes   x: f32 [T, D]. y: the same, for any D, or a matmul's input.
 * Threads  A task is TASK_ROWS rows; lanes are neighbouring columns.
 * Bytes    4*T*D read, and at most as much written. Memory-bound.
 * Order    There are no sums. */
#include "kernels/cpu/simd/kernels.h"

enum { TASK_ROWS = 8 };

struct activate_job {
    struct tensor *y;
    const struct tensor *x;
    enum activation activation;
    float scale;
    int n_rows;
};

KERNEL vfloat activated(const struct activate_job *job, const float *x) {
    return job->scale * (job->activation == ACTIVATION_RELU2 ? vrelu2(vload(x)) : vload(x));
}

static void activate_task(const void *arg, int task, int thread) {
    const struct activate_job *job = arg;
    const struct tensor *y = job->y;
    (void)thread;
    for (int row = task * TASK_ROWS; row < min_int(job->n_rows, (task + 1) * TASK_ROWS); row++) {
        const float *x = plain_row(job->x, row);
        if (y->use == TENSOR_PLAIN) { /* whose rows are padded to whole vectors */
            for (int i = 0; i < y->width; i += LANES)
                vstore(plain_row(y, row) + i, activated(job, x + i));
            continue;
        }
        for (int column = 0; column < y->width; column += LAYOUT_BLOCK) {
            vfloat block[BLOCK_VECTORS];
            UNROLL
            for (int v = 0; v < BLOCK_VECTORS; v++)
                block[v] = activated(job, x + column + v * LANES);
            input_put(y->data, job->n_rows, row, column, block);
        }
    }
}

void ISA(activate)(struct backend *be, struct tensor *y, const struct tensor *x,
                   enum activation activation, float scale) {
    const struct activate_job job = {y, x, activation, scale, be->batch->n_rows};
    threads_run(((struct cpu *)be)->threads, activate_task, &job, ceil_div(job.n_rows, TASK_ROWS));
}
