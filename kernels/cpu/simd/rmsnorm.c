/* RMSNorm, row by row, into a matmul's input: alone, in groups, and as the halves of a join.
 *
 * Shapes   x: f32 [T, D]. gain: f32 [D]. D, or a group, is a multiple of 32.
 * Threads  A task is TASK_ROWS rows; lanes are neighbouring columns.
 * Bytes    4*T*D read, and 1.75*T*D written as int8 blocks or 4*T*D as floats; twice that for a
 *          join. Memory-bound.
 * Order    That of sum_of_squares. */
#include "kernels/cpu/simd/kernels.h"

enum { TASK_ROWS = 8 };

struct norm_job {
    const struct cpu *cpu;
    const struct input *y;
    const struct tensor *x;
    const float *gain;
    float eps;
    int width; /* of a group */

    const struct tensor *hidden; /* for a join's second half */
    const struct join *join;
};

static void put_norm(const struct norm_job *job, int row, int first_column, const float *x,
                     const float *gain) {
    const int n_rows = job->cpu->host.be.batch->n_rows, width = job->width;
    const float scale = inverse_rms(x, width, job->eps);
    for (int column = 0; column < width; column += LAYOUT_BLOCK) {
        vfloat block[BLOCK_VECTORS];
        UNROLL
        for (int i = 0; i < BLOCK_VECTORS; i++)
            block[i] = vload(x + column + i * LANES) * scale * vload(gain + column + i * LANES);
        input_put(job->y, n_rows, row, first_column + column, block);
    }
}

static void put_hidden(const struct norm_job *job, int row, float *normed) {
    const float *x = plain_row(job->hidden, job->cpu->host.be.batch->sources[row]);
    const int width = job->x->width;
    const float scale = inverse_rms(x, width, job->eps), *gain = job->join->final_gain->values;
    for (int i = 0; i < width; i += LANES)
        vstore(normed + i, vload(x + i) * scale * vload(gain + i));
    put_norm(job, row, width, normed, job->join->hidden_gain->values);
}

static void norm_task(const void *arg, int task, int thread) {
    const struct norm_job *job = arg;
    const int end = min_int(job->cpu->host.be.batch->n_rows, (task + 1) * TASK_ROWS);
    for (int row = task * TASK_ROWS; row < end; row++) {
        for (int first = 0; first < job->x->width; first += job->width)
            put_norm(job, row, first, plain_row(job->x, row) + first, job->gain + first);
        if (job->join) put_hidden(job, row, cpu_scratch(job->cpu, thread));
    }
}

static void run(const struct norm_job *job) {
    const int n_tasks = ceil_div(job->cpu->host.be.batch->n_rows, TASK_ROWS);
    threads_run(job->cpu->threads, norm_task, job, n_tasks);
}

void ISA(rmsnorm_groups)(struct backend *be, struct tensor *y, const struct tensor *x,
                         const struct vector *gain, float eps, int n_groups) {
    run(&(struct norm_job){(struct cpu *)be, y->data, x, gain->values, eps,
                           .width = x->width / n_groups});
}

void ISA(rmsnorm)(struct backend *be, struct tensor *y, const struct tensor *x,
                  const struct vector *gain, float eps) {
    ISA(rmsnorm_groups)(be, y, x, gain, eps, 1);
}

void ISA(join)(struct backend *be, struct tensor *y, const struct tensor *embedded,
               const struct tensor *hidden, const struct join *j) {
    run(&(struct norm_job){(struct cpu *)be, y->data, embedded, j->embedding_gain->values, j->eps,
                           embedded->width, hidden, j});
}
