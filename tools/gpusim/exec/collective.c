/* What the lanes of a warp, or the threads of a block, do together. */
#include "tools/gpusim/exec/ops.h"
#include "tools/gpusim/exec/shared.h"

enum shuffle { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX };

static void set_words(struct warp *w, const struct instr *in, uint32_t lanes, uint32_t x) {
    uint32_t *d = words(w, in, 0);
    EACH_LANE(i) d[i] = pick(lanes & lane_bit[i], x, d[i]);
}

/* A lane whose source is out of range keeps its own value. One whose source takes no part gets an
 * undefined value, which correct code may fetch and then discard. */
INLINE void shuffle(struct warp *w, const struct instr *in, uint32_t lanes, enum shuffle mode) {
    const uint32_t *a = words(w, in, in->n_results), *b = words(w, in, in->n_results + 1);
    const uint32_t *c = words(w, in, in->n_results + 2);
    uint32_t source[N_LANES], is_valid[N_LANES], x[N_LANES], *d = words(w, in, 0);
    EACH_LANE(i) {
        const int by = (int)(b[i] & 31), segment = (int)(c[i] >> 8 & 31);
        const int limit = (i & segment) | ((int)(c[i] & 31) & ~segment);
        const int j = mode == SHUFFLE_UP          ? i - by
                      : mode == SHUFFLE_DOWN      ? i + by
                      : mode == SHUFFLE_BUTTERFLY ? i ^ by
                                                  : (i & segment) | (by & ~segment);
        is_valid[i] = mode == SHUFFLE_UP ? j >= limit : j <= limit;
        source[i] = pick(is_valid[i], (uint32_t)j, (uint32_t)i);
    }
    for (int i = 0; i < N_LANES; i++) x[i] = a[source[i]];
    EACH_LANE(i) d[i] = pick(lanes & lane_bit[i], pick(lanes >> source[i] & 1, x[i], POISON), d[i]);
    if (in->n_results == 2) set_predicate(w, in, 1, lanes, LANES_WHERE(i, is_valid[i]));
}

OP(shuffle_up) { shuffle(w, in, lanes, SHUFFLE_UP); }
OP(shuffle_down) { shuffle(w, in, lanes, SHUFFLE_DOWN); }
OP(shuffle_butterfly) { shuffle(w, in, lanes, SHUFFLE_BUTTERFLY); }
OP(shuffle_index) { shuffle(w, in, lanes, SHUFFLE_INDEX); }

static void set_verdict(struct warp *w, const struct instr *in, uint32_t lanes, bool verdict) {
    set_predicate(w, in, 0, lanes, verdict ? ALL_LANES : 0);
}

OP(vote_all) { set_verdict(w, in, lanes, !(lanes & ~predicate(w, in, 1))); }
OP(vote_any) { set_verdict(w, in, lanes, lanes & predicate(w, in, 1)); }
OP(ballot) { set_words(w, in, lanes, lanes & predicate(w, in, 1)); }
OP(active_mask) { set_words(w, in, lanes, lanes); }

OP(reduce) {
    const uint32_t *a = words(w, in, 1);
    uint64_t total = a[first_lane(lanes)];
    EACH_OF(i, lanes & (lanes - 1)) total = ops_combine(in, total, a[i]);
    set_words(w, in, lanes, (uint32_t)total);
}

OP(sync_warp) { shared_sync_lanes(w, lanes); }

/* These run once the whole block has arrived. */
OP(sync_block) {}
OP(block_count) { set_words(w, in, lanes, w->block->n_votes); }
OP(block_all) { set_verdict(w, in, lanes, w->block->n_votes == w->block->n_arrived); }
OP(block_any) { set_verdict(w, in, lanes, w->block->n_votes); }

OP(trap) { warp_fault(w, in, first_lane(lanes), FAULT_OTHER, "a trap, or a failed assertion"); }

const struct op_row collective_ops[] = {
    {"shfl sync up b32", "dssss", shuffle_up, FLOW_MEMBERS},
    {"shfl sync up b32", "ddssss", shuffle_up, FLOW_MEMBERS},
    {"shfl sync down b32", "dssss", shuffle_down, FLOW_MEMBERS},
    {"shfl sync down b32", "ddssss", shuffle_down, FLOW_MEMBERS},
    {"shfl sync bfly b32", "dssss", shuffle_butterfly, FLOW_MEMBERS},
    {"shfl sync bfly b32", "ddssss", shuffle_butterfly, FLOW_MEMBERS},
    {"shfl sync idx b32", "dssss", shuffle_index, FLOW_MEMBERS},
    {"shfl sync idx b32", "ddssss", shuffle_index, FLOW_MEMBERS},
    {"vote sync all pred", "dss", vote_all, FLOW_MEMBERS},
    {"vote sync any pred", "dss", vote_any, FLOW_MEMBERS},
    {"vote sync ballot b32", "dss", ballot, FLOW_MEMBERS},
    {"redux sync add|min|max|and|or|xor u32|s32|b32", "dss", reduce, FLOW_MEMBERS},
    {"activemask b32", "d", active_mask, FLOW_MASKED},
    {"bar warp sync", "s", sync_warp, FLOW_WARP_BARRIER},
    {"bar cta? sync", "s", sync_block, FLOW_ALIGNED_BARRIER},
    {"barrier cta? sync aligned", "s", sync_block, FLOW_ALIGNED_BARRIER},
    {"barrier cta? sync", "s", sync_block, FLOW_BARRIER},
    {"bar cta? red popc u32", "dss", block_count, FLOW_ALIGNED_BARRIER},
    {"bar cta? red and pred", "dss", block_all, FLOW_ALIGNED_BARRIER},
    {"bar cta? red or pred", "dss", block_any, FLOW_ALIGNED_BARRIER},
    {"trap", "", trap, FLOW_MASKED},
    {0},
};
