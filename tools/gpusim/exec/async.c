/* cp.async. A copy is checked when it starts, and made only when its thread waits for it. */
#include "base/mem.h"
#include "tools/gpusim/exec/ops.h"
#include "tools/gpusim/exec/shared.h"

/* The last operand, if any, is how many bytes are real, or whether none is. The rest are zeros. */
static void find_real_bytes(struct copy *c, const struct warp *w, const struct instr *in) {
    const uint32_t n_bytes = c->n_bytes;
    if (in->n_operands == 4 && !(in->predicates >> 3 & 1)) {
        memcpy(c->n_real, words(w, in, 3), SLOT_BYTES);
    } else {
        const uint32_t ignored = in->n_operands == 4 ? predicate(w, in, 3) : 0;
        EACH_LANE(i) c->n_real[i] = pick(ignored & lane_bit[i], 0, n_bytes);
    }
}

static void find_sources(struct copy *c, struct warp *w, const struct instr *in) {
    const uint32_t n_bytes = c->n_bytes;
    struct access a = {in, 1, in->offset[1], SPACE_GLOBAL, INTENT_READ, n_bytes, n_bytes};
    for (uint32_t left = c->lanes & LANES_WHERE(i, c->n_real[i] != 0); left;) {
        a.n_bytes = c->n_real[first_lane(left)];
        if (a.n_bytes > n_bytes)
            warp_fault(w, in, first_lane(left), FAULT_OTHER,
                       "a copy of %u bytes cannot have a source of %u", n_bytes, a.n_bytes);
        const uint32_t alike = left & LANES_WHERE(i, c->n_real[i] == a.n_bytes);
        address_reach(c->from, w, &a, alike);
        for (int i = 0; i < N_LANES; i += 4)
            if (alike & lane_bit[i]) __builtin_prefetch(c->from[i]);
        left &= ~alike;
    }
}

OP(start_copy) {
    struct copies *all = &w->copies;
    struct pawl_error err;
    if (!mem_grow(&all->at, &all->capacity, all->n + 1, sizeof *all->at, &err))
        warp_fault(w, in, first_lane(lanes), FAULT_HOST_MEMORY, "%s", err.message);
    struct copy *c = &all->at[all->n++];
    c->in = in;
    c->lanes = lanes;
    c->n_bytes = *words(w, in, 2);
    if (c->n_bytes != 4 && c->n_bytes != 8 && c->n_bytes != 16)
        warp_fault(w, in, first_lane(lanes), FAULT_OTHER, "a copy of %u bytes", c->n_bytes);
    memcpy(c->group, all->n_groups, sizeof c->group);
    find_real_bytes(c, w, in);
    find_sources(c, w, in);

    const struct access a = {in,          0,          in->offset[0], SPACE_SHARED,
                             INTENT_COPY, c->n_bytes, c->n_bytes};
    char *at[N_LANES];
    address_reach(at, w, &a, lanes);
    const uint32_t *to = words(w, in, 0);
    EACH_LANE(i) c->to[i] = to[i] + (uint32_t)a.offset;
}

static void complete(struct warp *w, struct copy *c, uint32_t lanes) {
    char *shared = w->block->shared.data;
    EACH_OF(i, lanes) {
        char *to = shared + c->to[i];
        if (c->n_real[i] == 16) {
            memcpy(to, c->from[i], 16);
        } else if (c->n_bytes == 16 && !c->n_real[i]) {
            memset(to, 0, 16);
        } else {
            memset(to, 0, c->n_bytes);
            if (c->n_real[i]) memcpy(to, c->from[i], c->n_real[i]);
        }
    }
    shared_complete(w, c, lanes);
    c->lanes &= ~lanes;
}

OP(commit_group) { EACH_LANE(i) w->copies.n_groups[i] += (lanes & lane_bit[i]) != 0; }

/* Completes all but the latest groups; with no operand, all. */
OP(wait_group) {
    struct copies *all = &w->copies;
    const uint32_t n_spared = in->n_operands ? *words(w, in, 0) : 0;
    size_t n_left = 0;
    for (struct copy *c = all->at; c < all->at + all->n; c++) {
        const uint32_t due = LANES_WHERE(i, all->n_groups[i] - c->group[i] > n_spared);
        if (due & lanes & c->lanes) complete(w, c, due & lanes & c->lanes);
        if (c->lanes && c != &all->at[n_left++]) all->at[n_left - 1] = *c;
    }
    all->n = n_left;
}

OP(wait_all) {
    commit_group(w, in, lanes);
    wait_group(w, in, lanes);
}

#define COPY "cp async ca|cg shared|shared::cta global L2::64B|L2::128B|L2::256B? L2::cache_hint?"

const struct op_row async_ops[] = {
    {COPY, "aas", start_copy, FLOW_MASKED},
    {COPY, "aass", start_copy, FLOW_MASKED},
    {"cp async commit_group", "", commit_group, FLOW_MASKED},
    {"cp async wait_group", "s", wait_group, FLOW_MASKED},
    {"cp async wait_all", "", wait_all, FLOW_MASKED},
    {0},
};
