/* RMSNorm, row by row, into a matmul's input.
 *
 * Shapes   x: f32 [T, D]. gain: f32 [D]. D is a multiple of 32.
 * Threads  A task is TASK_ROWS rows; lanes are neighbouring columns.
 * Bytes    4*T*D read, and 1.6*T*D written as int8 blocks or 4*T*D as floats. Memory-bound.
 * Order    That of sum_of_squares. */
#include "kernels/cpu/simd/kernels.h"

enum { TASK_ROWS = 8 };

struct norm_job {
    const struct input *y;
    const struct tensor *x;
    const float *gain;
    float eps;
    int n_rows;
};

static void norm_task(const void *arg, int task, int thread) {
    const struct norm_job *job = arg;
    (void)thread;
    for (int row = task * TASK_ROWS; row < min_int(job->n_rows, (task + 1) * TASK_ROWS); row++) {
        const float *x = plain_row(job->x, row);
        const float scale = inverse_rms(x, job->x->width, job->eps);
        for (int column = 0; column < job->x->width; column += LAYOUT_BLOCK) {
            vfloat block[BLOCK_VECTORS];
            UNROLL
            for (int i = 0; i < BLOCK_VECTORS; i++)
                block[i] =
                    vload(x + column + i * LANES) * scale * vload(job->gain + column + i * LANES);
            input_put(job->y, job->n_rows, row, column, block);
        }
    }
}

void ISA(rmsnorm)(struct backend *be, struct tensor *y, const struct tensor *x,
                  const struct vector *gain, float eps) {
    const struct norm_job job = {y->data, x, gain->values, eps, be->batch->n_rows};
    threads_run(((struct cpu *)be)->threads, norm_task, &job, ceil_div(job.n_rows, TASK_ROWS));
}
