/* Which lanes of a warp run next.
 *
 * Each lane has a program counter, and those at the lowest run together. At an instruction that
 * needs other lanes they park until all have come. */
#include "tools/gpusim/exec/warp.h"

#include <stdarg.h>
#include <stdio.h>

/* A loop may be waiting for other lanes or other warps. These many backward branches give way. */
enum { LOOPS_FOR_LANES = 64, LOOPS_FOR_WARPS = 4096 };

struct place_text warp_locate(const struct warp *w, const struct instr *in) {
    struct place_text place;
    kernel_locate(w->block->kernel, in, place.text, sizeof place.text);
    return place;
}

void warp_fault(const struct warp *w, const struct instr *in, int lane, enum fault fault,
                const char *format, ...) {
    struct block *b = w->block;
    char what[1400];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    snprintf(b->out->message, sizeof b->out->message,
             "kernel %.400s, block (%u, %u, %u), thread %u, at %s: %s", b->kernel->name,
             b->index[0], b->index[1], b->index[2], w->first_thread + (uint32_t)lane,
             warp_locate(w, in).text, what);
    b->out->fault = fault;
    longjmp(b->escape, 1);
}

static const struct instr *next_of(const struct warp *w, int lane) {
    return &w->block->kernel->code[w->pc[lane]];
}

static void move(struct warp *w, uint32_t lanes, const struct instr *to) {
    const int32_t pc = (int32_t)(to - w->block->kernel->code);
    EACH_LANE(i) w->pc[i] = (int32_t)pick(lanes & lane_bit[i], (uint32_t)pc, (uint32_t)w->pc[i]);
}

static uint32_t lanes_at(const struct warp *w, int32_t pc) {
    return LANES_WHERE(i, w->pc[i] == pc);
}

/* ---- Waiting for other lanes ---- */

static uint32_t members_of(const struct warp *w, int lane) {
    const struct instr *in = next_of(w, lane);
    return in->flow == FLOW_WHOLE_WARP ? ALL_LANES : words(w, in, in->n_operands - 1)[lane];
}

/* The parked lanes that wait for the same thing as `lane`, itself among them. */
static uint32_t company_of(const struct warp *w, int lane) {
    const struct instr *in = next_of(w, lane);
    const uint32_t members = members_of(w, lane);
    if (!(members & lane_bit[lane]))
        warp_fault(w, in, lane, FAULT_OTHER, "wrong member mask: 0x%08x leaves out this lane",
                   members);
    uint32_t company = 0;
    EACH_OF(i, members & w->parked & ~w->at_barrier) {
        const struct instr *theirs = next_of(w, i);
        const bool meets =
            theirs == in || (in->flow == FLOW_WARP_BARRIER && theirs->flow == FLOW_WARP_BARRIER);
        if (meets && members_of(w, i) == members) company |= lane_bit[i];
    }
    return company;
}

static void release_complete_companies(struct warp *w) {
    for (uint32_t left = w->parked & ~w->at_barrier; left;) {
        const int lane = first_lane(left);
        const struct instr *in = next_of(w, lane);
        const uint32_t company = company_of(w, lane);
        left &= ~company;
        if (company != (members_of(w, lane) & w->live)) continue;
        if (in->flow == FLOW_WHOLE_WARP && company != ALL_LANES)
            warp_fault(w, in, lane, FAULT_OTHER, "this needs a whole warp, but has lanes 0x%08x",
                       company);
        in->run(w, in, company);
        EACH_OF(i, company) w->pc[i]++;
        w->parked &= ~company;
    }
}

static _Noreturn void report_deadlock(const struct warp *w) {
    const int lane = first_lane(w->parked & ~w->at_barrier);
    const uint32_t members = members_of(w, lane);
    const int other = first_lane(members & w->live & ~company_of(w, lane));
    if (w->pc[other] == w->pc[lane])
        warp_fault(w, next_of(w, lane), lane, FAULT_OTHER,
                   "wrong member mask: 0x%08x here, but 0x%08x in lane %d", members,
                   members_of(w, other), other);
    warp_fault(w, next_of(w, lane), lane, FAULT_OTHER,
               "deadlock: it waits for lanes 0x%08x, but lane %d waits at %s", members, other,
               warp_locate(w, next_of(w, other)).text);
}

static void arrive_at_barrier(struct warp *w, const struct instr *in, uint32_t lanes) {
    if (w->at_barrier && in->flow == FLOW_ALIGNED_BARRIER) {
        const struct instr *theirs = next_of(w, first_lane(w->at_barrier));
        if (theirs != in)
            warp_fault(w, in, first_lane(lanes), FAULT_OTHER,
                       "divergent barrier: other lanes of the warp wait at %s",
                       warp_locate(w, theirs).text);
    }
    if (words(w, in, in->n_results)[first_lane(lanes)])
        warp_fault(w, in, first_lane(lanes), FAULT_OTHER, "only barrier 0 is simulated");
    w->at_barrier |= lanes;
    w->block->n_arrived += count_lanes(lanes);
    if (in->n_results) w->block->n_votes += count_lanes(lanes & predicate(w, in, 2));
}

void warp_pass_barrier(struct warp *w) {
    while (w->at_barrier) {
        const int lane = first_lane(w->at_barrier);
        const struct instr *in = next_of(w, lane);
        const uint32_t lanes = w->at_barrier & lanes_at(w, w->pc[lane]);
        in->run(w, in, lanes);
        move(w, lanes, in + 1);
        w->at_barrier &= ~lanes;
    }
    w->parked = 0;
}

/* ---- Running ---- */

/* A lanewise instruction has at most two slots of results, and none is a predicate. */
static void run_in_some_lanes(struct warp *w, const struct instr *in, uint32_t lanes) {
    uint32_t *first = words(w, in, 0), old[2][N_LANES];
    uint32_t *second = in->n_results > 1 ? words(w, in, 1)
                       : is_wide(in, 0)  ? first + N_LANES
                                         : NULL;
    memcpy(old[0], first, SLOT_BYTES);
    if (second) memcpy(old[1], second, SLOT_BYTES);
    in->run(w, in, lanes);
    EACH_LANE(i) first[i] = pick(lanes & lane_bit[i], first[i], old[0][i]);
    if (!second) return;
    EACH_LANE(i) second[i] = pick(lanes & lane_bit[i], second[i], old[1][i]);
}

static bool names_all_lanes(const struct warp *w, const struct instr *in) {
    const uint32_t *members = words(w, in, in->n_operands - 1);
    return !LANES_WHERE(i, members[i] != ALL_LANES);
}

static void branch_by_index(struct warp *w, const struct instr *in, uint32_t lanes) {
    const int32_t first = in->target + 1, end = w->block->kernel->code[in->target].target;
    EACH_OF(i, lanes) {
        const uint32_t index = words(w, in, 0)[i];
        if (index >= (uint32_t)(end - first))
            warp_fault(w, in, i, FAULT_OTHER, "branch target %u is beyond the table", index);
        w->pc[i] = first + (int32_t)index;
    }
}

/* For an instruction after which `lanes` do not simply go on to the next. */
static void divert(struct warp *w, const struct instr *in, uint32_t lanes) {
    if (in->flow == FLOW_BRANCH) {
        move(w, lanes, &w->block->kernel->code[in->target]);
    } else if (in->flow == FLOW_INDEXED_BRANCH) {
        branch_by_index(w, in, lanes);
    } else if (in->flow == FLOW_EXIT) {
        w->live &= ~lanes;
    } else {
        if (in->flow >= FLOW_BARRIER) arrive_at_barrier(w, in, lanes);
        move(w, lanes, in);
        w->parked |= lanes;
    }
}

/* Runs `lanes` from `in` until they part, park, end or reach `stop`. Returns whether they stopped
 * at a backward branch, as they do unless *n_loops_left can be counted down. */
static bool run_together(struct warp *w, uint32_t lanes, const struct instr *in,
                         const struct instr *stop, int *n_loops_left) {
    const struct instr *code = w->block->kernel->code;
    const char *registers = w->base[0];
    uint64_t n_run = 0;
    bool looped = false;
    for (; in < stop; n_run++) {
        const uint32_t active =
            lanes & (*(const uint32_t *)(registers + in->guard) ^ in->guard_flip);
        if (__builtin_expect(active == ALL_LANES && in->flow <= FLOW_WHOLE_WARP, 1)) {
            in->run(w, in, ALL_LANES);
            in++;
        } else if (!active) {
            in++;
        } else if (in->flow == FLOW_BRANCH && active == lanes) {
            looped = code + in->target <= in && --*n_loops_left <= 0;
            in = code + in->target;
            if (looped) stop = in;
        } else if (in->flow == FLOW_LANEWISE) {
            run_in_some_lanes(w, in++, active);
        } else if (in->flow == FLOW_MASKED || (in->flow <= FLOW_WARP_BARRIER &&
                                               active == ALL_LANES && names_all_lanes(w, in))) {
            in->run(w, in, active);
            in++;
        } else {
            divert(w, in, active);
            looped = in->flow == FLOW_BRANCH && code + in->target <= in;
            lanes &= ~active;
            stop = ++in;
        }
    }
    move(w, lanes, in);
    w->block->out->n_instructions += n_run;
    return looped;
}

/* The lowest program counter among `lanes` that is above `floor`, or the end of the kernel. */
static int32_t lowest_pc(const struct warp *w, uint32_t lanes, int32_t floor) {
    const int32_t end = (int32_t)w->block->kernel->n_instrs;
    int32_t lowest = end;
    for (int i = 0; i < N_LANES; i++) {
        const bool counts = ((lanes & lane_bit[i]) != 0) & (w->pc[i] > floor);
        const int32_t pc = (int32_t)pick(counts, (uint32_t)w->pc[i], (uint32_t)end);
        lowest = pc < lowest ? pc : lowest;
    }
    return lowest;
}

/* Usually the lowest. When that has looped for long, each of the others in rotation. */
static int32_t choose_pc(struct warp *w, uint32_t ready) {
    const int32_t lowest = lowest_pc(w, ready, -1), end = (int32_t)w->block->kernel->n_instrs;
    if (w->n_parted_loops < LOOPS_FOR_LANES) return lowest;
    w->n_parted_loops = 0;
    int32_t pc = lowest_pc(w, ready, w->favoured_pc > lowest ? w->favoured_pc : lowest);
    if (pc == end) pc = lowest_pc(w, ready, lowest);
    return w->favoured_pc = pc == end ? lowest : pc;
}

void warp_run(struct warp *w) {
    const struct instr *code = w->block->kernel->code;
    for (int n_loops_left = LOOPS_FOR_WARPS; w->live != w->parked;) {
        if (n_loops_left <= 0) return;
        const uint32_t ready = w->live & ~w->parked;
        const int32_t pc = choose_pc(w, ready);
        const uint32_t lanes = ready & lanes_at(w, pc);
        const struct instr *stop = code + lowest_pc(w, ready, pc);
        if (lanes == ready) {
            w->n_parted_loops = 0;
            const bool looped = run_together(w, lanes, code + pc, stop, &n_loops_left);
            n_loops_left -= looped;
        } else if (run_together(w, lanes, code + pc, stop, &(int){0})) {
            w->n_parted_loops++;
            n_loops_left--;
        }
        release_complete_companies(w);
    }
    if (w->parked != w->at_barrier) report_deadlock(w);
}
