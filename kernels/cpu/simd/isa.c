/* This instruction set's entries in the back end's table. */
#include "kernels/cpu/simd/kernels.h"

struct write_job {
    struct tensor *y;
    const float *values;
    int n_rows;
};

static void write_task(const void *arg, int row, int thread) {
    const struct write_job *job = arg;
    const float *x = job->values + (size_t)row * (size_t)job->y->width;
    (void)thread;
    if (job->y->use == TENSOR_PLAIN) {
        memcpy(plain_row(job->y, row), x, (size_t)job->y->width * sizeof *x);
        return;
    }
    for (int column = 0; column < job->y->width; column += LAYOUT_BLOCK) {
        vfloat block[BLOCK_VECTORS];
        memcpy(block, x + column, sizeof block);
        input_put(job->y->data, job->n_rows, row, column, block);
    }
}

static void write_tensor(struct backend *be, struct tensor *y, const float *values) {
    const struct write_job job = {y, values, be->batch->n_rows};
    threads_run(((struct cpu *)be)->threads, write_task, &job, job.n_rows);
}

static float read_value(const struct tensor *x, int n_rows, int row, int column) {
    if (x->use == TENSOR_PLAIN) return plain_row(x, row)[column];
    const struct input *in = x->data;
    const size_t at = input_index(in, n_rows, row, column / LAYOUT_BLOCK);
    const int i = column % LAYOUT_BLOCK;
    return in->floats ? in->floats[at].x[i] : in->int8[at].scale * (float)in->int8[at].q[i];
}

static void read_tensor(struct backend *be, float *values, const struct tensor *x) {
    for (int row = 0; row < be->batch->n_rows; row++)
        for (int column = 0; column < x->width; column++)
            *values++ = read_value(x, be->batch->n_rows, row, column);
}

static void add_ops(struct backend_ops *ops) {
    ops->matmul_variant = ISA(matmul_variant);
    ops->write = write_tensor;
    ops->read = read_tensor;
    ops->rmsnorm = ISA(rmsnorm);
    ops->join = ISA(join);
    ops->matmul = ISA(matmul);
    ops->matmul_add = ISA(matmul_add);
    ops->swiglu = ISA(swiglu);
    ops->activate = ISA(activate);
    ops->experts = ISA(experts);
    ops->rope_and_cache = ISA(rope_and_cache);
    ops->attention = ISA(attention);
    ops->conv = ISA(conv);
    ops->delta_net = ISA(delta_net);
    ops->mamba = ISA(mamba);
    ops->sample = ISA(sample);
}

const struct cpu_isa ISA(cpu_isa) = {
    ISA_NAME, ISA_DETAIL, {LANES, SIGNED_INT8}, add_ops, ISA(measure_ceilings)};
