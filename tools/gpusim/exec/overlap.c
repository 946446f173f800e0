#include "tools/gpusim/exec/overlap.h"

#include "tools/gpusim/exec/ops.h"

static uint32_t *writer_at(const struct allocation *in, uint64_t address) {
    return in->writers + (address - in->address) / 4;
}

static void record_writes(struct warp *w, const struct access *a, struct allocation *in,
                          const uint64_t addresses[], uint32_t lanes) {
    struct pawl_error err;
    if (!heap_track_writers(in, &err))
        warp_fault(w, a->in, first_lane(lanes), FAULT_HOST_MEMORY, "%s", err.message);
    EACH_OF(i, lanes) {
        for (uint32_t at = 0; at < a->n_bytes; at += 4)
            *writer_at(in, addresses[i] + at) = w->block->launch->number;
    }
}

static void check_reads(struct warp *w, const struct access *a, const struct allocation *in,
                        const uint64_t addresses[], uint32_t lanes) {
    const struct launch *l = w->block->launch;
    EACH_OF(i, lanes) {
        for (uint32_t at = 0; at < a->n_bytes; at += 4) {
            const uint32_t writer = *writer_at(in, addresses[i] + at);
            if (writer >= l->first_unfinished && writer < l->number)
                warp_fault(
                    w, a->in, i, FAULT_OTHER,
                    "overlap: %s of what the kernel %u launches earlier may still be writing",
                    w->have_waited & lane_bit[i] ? "read-only load" : "read before the wait",
                    l->number - writer);
        }
    }
}

void overlap_access(struct warp *w, const struct access *a, struct allocation *in,
                    const uint64_t addresses[], uint32_t lanes) {
    const struct launch *l = w->block->launch;
    const uint32_t exposed = l->first_unfinished < l->number ? lanes : 0;
    const uint32_t early = l->starts_early ? lanes & ~w->have_waited : 0;
    if (a->intent < INTENT_WRITE) {
        if (early && in->is_working)
            warp_fault(w, a->in, first_lane(early), FAULT_OTHER,
                       "overlap: read before the wait of memory that holds no weights, since "
                       "kernels write it");
        const uint32_t doubtful = a->in->flags & FLAG_READ_ONLY ? exposed : exposed & early;
        if (doubtful && in->writers) check_reads(w, a, in, addresses, doubtful);
    } else if (early) {
        warp_fault(w, a->in, first_lane(early), FAULT_OTHER,
                   "overlap: %s of global memory before the wait", access_name(a));
    } else {
        record_writes(w, a, in, addresses, lanes);
    }
}

/* The next kernel's wait is for this one alone. */
void overlap_check_end(const struct warp *w) {
    const struct block *b = w->block;
    for (struct allocation *a = b->out->touched; a; a = a->next_touched)
        a->is_working |= b->has_let_next_start && a->written.bytes;
    if (b->launch->first_unfinished < b->launch->number && !b->has_waited)
        warp_fault(w, b->kernel->code, 0, FAULT_OTHER,
                   "overlap: no thread waited, so it may end before the earlier kernels");
}

OP(wait_for_earlier) {
    w->have_waited |= lanes;
    w->block->has_waited |= lanes != 0;
}

/* The checks assume that the next kernel starts at once. */
OP(let_next_start) { w->block->has_let_next_start |= lanes != 0; }

/* The L1 cache may keep what is then overwritten, so this counts as a read. No address is a fault.
 */
OP(prefetch_to_l1) {
    const struct access a = {in, 0, in->offset[0], SPACE_GLOBAL, INTENT_READ, 1, 1};
    uint64_t addresses[N_LANES];
    EACH_OF(i, lanes & ~w->have_waited) {
        addresses[i] = wide_at(words(w, in, 0), i) + (uint64_t)a.offset;
        struct allocation *within = heap_find(addresses[i]);
        if (within && heap_holds(within, addresses[i], 1))
            overlap_access(w, &a, within, addresses, lane_bit[i]);
    }
}

const struct op_row overlap_ops[] = {
    {"griddepcontrol wait", "", wait_for_earlier, FLOW_MASKED},
    {"griddepcontrol launch_dependents", "", let_next_start, FLOW_MASKED},
    {"prefetch global? L1", "a", prefetch_to_l1, FLOW_MASKED},
    {0},
};
