#include "kernels/cpu/scalar_ops.h"

#include "kernels/cpu/internal.h"

enum { LOOKUP_TASK_ROWS = 16 };

struct lookup_job {
    const struct cpu *cpu;
    struct tensor *y;
    const struct segment *table;
    const struct vector *frequency;
};

static void lookup_task(const void *arg, int task, int thread) {
    const struct lookup_job *job = arg;
    const struct batch *batch = job->cpu->host.be.batch;
    const int end = min_int(batch->n_rows, (task + 1) * LOOKUP_TASK_ROWS);
    for (int t = task * LOOKUP_TASK_ROWS; t < end; t++) {
        if (job->frequency) {
            host_rope_angles(plain_row(job->y, t), batch->positions[t], job->frequency);
            continue;
        }
        const struct packed *table = job->table->data;
        const int index = batch->tokens[t] - job->table->n_before;
        if (!is_below(index, job->table->n_rows)) continue;
        const struct weight_row row = weight_row_at(cpu_scratch(job->cpu, thread), table->n_cols);
        packed_read_row(table, index, &row);
        weight_row_to_floats(plain_row(job->y, t), &row, table->layout, table->n_cols);
    }
}

static void look_up(const struct lookup_job *job) {
    const int n_tasks = ceil_div(job->cpu->host.be.batch->n_rows, LOOKUP_TASK_ROWS);
    threads_run(job->cpu->threads, lookup_task, job, n_tasks);
}

static void embed(struct backend *be, struct tensor *y, const struct matrix *table) {
    look_up(&(struct lookup_job){(struct cpu *)be, y, .table = table->segments});
}

static void rope_angles(struct backend *be, struct tensor *angles, const struct vector *frequency) {
    look_up(&(struct lookup_job){(struct cpu *)be, angles, .frequency = frequency});
}

static void copy_weights(struct backend *be, const struct segment *to, const struct segment *from,
                         int n_cols) {
    const struct weight_row row = weight_row_at(cpu_scratch((struct cpu *)be, 0), n_cols);
    for (int t = 0; t < be->batch->n_rows; t++) {
        const int from_row = be->batch->tokens[t] - from->n_before;
        const int to_row = be->batch->positions[t] - to->n_before;
        if (!is_below(from_row, from->n_rows) || !is_below(to_row, to->n_rows)) continue;
        packed_read_row(from->data, from_row, &row);
        packed_write_row(to->data, to_row, &row);
    }
}

struct copy_job {
    struct backend *be;
    const int32_t *to, *from;
};

static void copy_task(const void *arg, int task, int thread) {
    const struct copy_job *job = arg;
    (void)thread;
    host_copy_block(job->be, job->to[task], job->from[task]);
}

static void copy_blocks(struct backend *be, const int32_t *to, const int32_t *from, int n_blocks) {
    threads_run(((struct cpu *)be)->threads, copy_task, &(struct copy_job){be, to, from}, n_blocks);
}

void cpu_add_scalar_ops(struct backend_ops *ops) {
    ops->embed = embed;
    ops->rope_angles = rope_angles;
    ops->copy_weights = copy_weights;
    ops->copy_blocks = copy_blocks;
}
