/* Readying a step's queries, keys and values: norm, RoPE, and the write to the cache.
 *
 * Shapes   qkv: f32 [T, *] as at struct attention. angles: f32 [T, n_rotary]. Any even n_rotary.
 * Threads  A task is TASK_ROWS rows; lanes are neighbouring dimensions.
 * Bytes    Reads qkv, writes the queries back, and writes the keys and values to the cache.
 * Order    Each head by itself. */
#include "kernels/cpu/simd/kv.h"

enum { TASK_ROWS = 16 };

struct rope_job {
    const struct cpu *cpu;
    struct tensor *qkv;
    const struct tensor *angles;
    const struct attention *a;
};

static void norm_and_rotate(float *restrict x, const struct vector *gain,
                            const float *restrict angles, const struct attention *a) {
    if (gain) {
        const float scale = inverse_rms(x, a->head_size, a->eps);
        for (int i = 0; i < a->head_size; i += LANES)
            vstore(x + i, vload(x + i) * scale * vload(gain->values + i));
    }
    const int half = a->n_rotary / 2;
    for (int i = 0; i < half; i++) { /* the compiler vectorises this one */
        const float first = x[i], second = x[half + i];
        x[i] = first * angles[i] - second * angles[half + i];
        x[half + i] = second * angles[i] + first * angles[half + i];
    }
}

static void rope_task(const void *arg, int task, int thread) {
    const struct rope_job *job = arg;
    const struct attention *a = job->a;
    const struct batch *batch = job->cpu->host.be.batch;
    const struct batch_seq *seq = batch->seqs;
    const int n = a->head_size;
    const struct kv_shape shape = {job->cpu->host.be.options.kv_type, n};
    (void)thread;

    for (int row = task * TASK_ROWS; row < min_int(batch->n_rows, (task + 1) * TASK_ROWS); row++) {
        while (row >= seq->first_row + seq->n_rows) seq++;
        const float *angles = plain_row(job->angles, row);
        const int position = batch->positions[row], slot = position % KV_TILE;
        float *x = plain_row(job->qkv, row);
        for (int h = 0; h < a->n_heads; h++, x += a->gated ? 2 * n : n)
            norm_and_rotate(x, a->q_gain, angles, a);
        for (int h = 0; h < a->n_kv_heads; h++, x += n) {
            const struct kv_tile tile = kv_tile_at(job->cpu, a, seq, position, h);
            norm_and_rotate(x, a->k_gain, angles, a);
            ISA(kv_write)(tile, slot, x, x + a->n_kv_heads * n, shape);
        }
    }
}

void ISA(rope_and_cache)(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                         const struct attention *a) {
    const struct rope_job job = {(struct cpu *)be, qkv, angles, a};
    threads_run(job.cpu->threads, rope_task, &job, ceil_div(be->batch->n_rows, TASK_ROWS));
}
