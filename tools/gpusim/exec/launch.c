#include "tools/gpusim/exec/launch.h"

#include "base/mem.h"
#include "base/util.h"
#include "tools/gpusim/exec/ops.h"
#include "tools/gpusim/exec/overlap.h"
#include "tools/gpusim/exec/shared.h"

#include <stdio.h>

#define MAX_BLOCK_INSTRUCTIONS ((uint64_t)1 << 27)

const struct op_row *const launch_tables[] = {
    integer_ops, float_ops,  half_ops,  convert_ops, select_ops, collective_ops,
    mma_ops,     memory_ops, async_ops, overlap_ops, NULL,
};

/* These are kept from launch to launch, for their memory. */
static struct warp warps[MAX_BLOCK_THREADS / N_LANES];
static char *workspace;
static size_t workspace_capacity;

static uint32_t count_threads(const struct launch *l) {
    return l->block[0] * l->block[1] * l->block[2];
}

static int count_warps(const struct launch *l) { return ceil_div((int)count_threads(l), N_LANES); }

static void *take(char **next, size_t n_bytes) {
    char *taken = *next + -(uintptr_t)*next % SLOT_BYTES;
    *next = taken + n_bytes;
    return taken;
}

static void prepare_warp(struct warp *w, struct block *b, char **next) {
    const struct kernel *k = b->kernel;
    const uint32_t *size = b->launch->block;
    w->block = b;
    w->first_thread = (uint32_t)(w - warps) * N_LANES;
    w->local = take(next, (size_t)N_LANES * k->local_bytes);
    w->base[0] = take(next, (size_t)k->n_slots * SLOT_BYTES);
    w->base[1] = k->constants - OPERAND_CONSTANT;
    heap_poison(w->base[0], (size_t)k->n_slots * SLOT_BYTES);
    memset(w->base[0] + SLOT_FALSE * SLOT_BYTES, 0, SLOT_BYTES);
    for (uint32_t i = 0, thread = w->first_thread; i < N_LANES; i++, thread++) {
        w->tid[0][i] = thread % size[0];
        w->tid[1][i] = thread / size[0] % size[1];
        w->tid[2][i] = thread / size[0] / size[1];
    }
}

static bool prepare(struct block *b, struct pawl_error *err) {
    const struct kernel *k = b->kernel;
    struct shared_memory *shared = &b->shared;
    shared->n_bytes = k->shared_bytes + b->launch->dynamic_bytes;
    const size_t stamp_bytes = round_up_size(shared->n_bytes, 16) * sizeof(uint64_t);
    const size_t counter_bytes = k->n_instrs * sizeof(uint64_t);
    const size_t warp_bytes = (size_t)N_LANES * k->local_bytes + (k->n_slots + 2) * SLOT_BYTES;
    const size_t n_bytes = shared->n_bytes + 2 * stamp_bytes + counter_bytes + 4 * SLOT_BYTES +
                           count_warps(b->launch) * warp_bytes;
    if (!mem_grow(&workspace, &workspace_capacity, n_bytes, 1, err)) return false;

    char *next = workspace;
    shared->data = take(&next, shared->n_bytes);
    shared->written = take(&next, stamp_bytes);
    shared->read = take(&next, stamp_bytes);
    shared->is_used = true;
    b->out->conflicts = memset(take(&next, counter_bytes), 0, counter_bytes);
    for (int i = 0; i < count_warps(b->launch); i++) prepare_warp(&warps[i], b, &next);
    return true;
}

static void start_warp(struct warp *w) {
    const uint32_t n_threads = count_threads(w->block->launch) - w->first_thread;
    w->live = n_threads < N_LANES ? (1U << n_threads) - 1 : ALL_LANES;
    w->parked = w->at_barrier = w->n_parted_loops = 0;
    w->favoured_pc = 0;
    w->have_waited = 0;
    w->copies.n = 0;
    memset(w->copies.n_groups, 0, sizeof w->copies.n_groups);
    memset(w->pc, 0, sizeof w->pc);
    heap_poison(w->local, (size_t)N_LANES * w->block->kernel->local_bytes);
    shared_pass_barrier(w);
}

static void check_progress(const struct warp *w, uint64_t n_instructions) {
    if (!w->live || (n_instructions < MAX_BLOCK_INSTRUCTIONS && shared_has_time(w->block))) return;
    const int lane = first_lane(w->live);
    warp_fault(w, &w->block->kernel->code[w->pc[lane]], lane, FAULT_OTHER,
               "deadlock or endless loop: the block has run %llu instructions (blocks run one at a "
               "time, so none may wait for another)",
               (unsigned long long)n_instructions);
}

static void run_block(struct block *b, int first_warp) {
    const int n_warps = count_warps(b->launch);
    const uint64_t n_before = b->out->n_instructions;
    shared_start(b);
    for (int i = 0; i < n_warps; i++) start_warp(&warps[i]);
    for (;;) {
        bool is_running = false;
        for (int i = 0; i < n_warps; i++) {
            struct warp *w = &warps[(first_warp + i) % n_warps];
            warp_run(w);
            check_progress(w, b->out->n_instructions - n_before);
            is_running |= w->live != w->at_barrier;
        }
        if (is_running) continue;
        if (!b->n_arrived) return;
        shared_open_barrier(b);
        for (int i = 0; i < n_warps; i++) {
            shared_pass_barrier(&warps[i]);
            warp_pass_barrier(&warps[i]);
        }
        b->n_arrived = b->n_votes = 0;
        b->out->n_barriers++;
    }
}

static uint64_t common_divisor(uint64_t a, uint64_t b) { return b ? common_divisor(b, a % b) : a; }

/* A stride that has no divisor in common with the number of blocks comes to each of them once. */
static void run_grid(struct block *b) {
    const struct launch *l = b->launch;
    const uint64_t n_blocks = (uint64_t)l->grid[0] * l->grid[1] * l->grid[2];
    uint64_t at = random_at(l->number, 0) % n_blocks, stride = random_at(l->number, 1) % n_blocks;
    while (common_divisor(n_blocks, stride) != 1) stride++;
    for (uint64_t i = 0; i < n_blocks; i++, at = (at + stride) % n_blocks) {
        b->index[0] = (uint32_t)(at % l->grid[0]);
        b->index[1] = (uint32_t)(at / l->grid[0] % l->grid[1]);
        b->index[2] = (uint32_t)(at / l->grid[0] / l->grid[1]);
        run_block(b, (int)(random_at(l->number, 2 + i) % COUNT_OF(warps)));
    }
}

void launch_run(struct outcome *out, const struct launch *launch) {
    static struct block block;
    *out = (struct outcome){0};
    block = (struct block){.launch = launch, .kernel = launch->kernel, .out = out};
    struct pawl_error err;
    if (!prepare(&block, &err)) {
        out->fault = FAULT_HOST_MEMORY;
        snprintf(out->message, sizeof out->message, "%s", err.message);
    } else if (!setjmp(block.escape)) {
        run_grid(&block);
        overlap_check_end(&warps[0]);
    }
}
