/* Races and bank conflicts.
 *
 * Each piece of shared memory has a stamp for its last write and one for its reads. From the top, a
 * stamp holds the time, which each barrier advances; the instruction; whether the access may race;
 * and the thread's number, both as it is and inverted. ORing those of several threads gives the
 * code of none, so one stamp tells whether any other thread, or any other warp, has been there.
 *
 * Two accesses are in order if a barrier of the block lies between them, or if they are by one warp
 * and both lanes have since passed a barrier of the warp. */
#include "tools/gpusim/exec/shared.h"

#include "base/util.h"

#include <stdio.h>

enum { THREAD_BITS = 10, INSTR_SHIFT = 2 * THREAD_BITS + 1, TIME_SHIFT = INSTR_SHIFT + 18 };

#define BOTH_WAYS(bits) ((uint64_t)(bits) << THREAD_BITS | (bits))
#define THREAD_CODE BOTH_WAYS(MAX_BLOCK_THREADS - 1)
#define LANE_CODE BOTH_WAYS(N_LANES - 1)
#define WARP_CODE (THREAD_CODE & ~LANE_CODE)
#define STRONG ((uint64_t)1 << 2 * THREAD_BITS)
#define TICK ((uint64_t)1 << TIME_SHIFT)
#define IN_FLIGHT (-TICK) /* the time of a cp.async that nobody has waited for */

static size_t count_pieces(const struct block *b) {
    return round_up_size(b->shared.n_bytes, 16) / b->kernel->least_shared_store;
}

void shared_start(struct block *b) {
    struct shared_memory *s = &b->shared;
    s->now = s->last_barrier = TICK;
    if (!s->is_used) return;
    s->is_used = false;
    heap_poison(s->data, s->n_bytes);
    memset(s->written, 0, count_pieces(b) * sizeof *s->written);
    memset(s->read, 0, count_pieces(b) * sizeof *s->read);
}

bool shared_has_time(const struct block *b) { return b->shared.now < IN_FLIGHT / 2; }

void shared_open_barrier(struct block *b) { b->shared.last_barrier = b->shared.now += TICK; }

void shared_pass_barrier(struct warp *w) {
    const uint64_t now = w->block->shared.now;
    EACH_LANE(i) w->last_sync[i] = now;
}

void shared_sync_lanes(struct warp *w, uint32_t lanes) {
    const uint64_t now = w->block->shared.now += TICK;
    EACH_OF(i, lanes) w->last_sync[i] = now;
}

/* Pieces are as large as the kernel's smallest store, since fewer are faster to check. The old
 * reads are dropped, for nothing says which part of a piece they were of. */
static void split_pieces(struct block *b, uint32_t piece_bytes) {
    const uint32_t ratio = b->kernel->least_shared_store / piece_bytes;
    b->kernel->least_shared_store = piece_bytes;
    for (size_t i = count_pieces(b); i-- > 0;) b->shared.written[i] = b->shared.written[i / ratio];
    memset(b->shared.read, 0, count_pieces(b) * sizeof *b->shared.read);
}

/* Lane 0's stamp, less the time. XOR with BOTH_WAYS(lane) makes it another lane's. */
static uint64_t signature(const struct warp *w, const struct instr *in) {
    const uint64_t instr = (uint64_t)(in - w->block->kernel->code) << INSTR_SHIFT;
    return instr % TICK |
           (BOTH_WAYS(w->first_thread) ^ (uint64_t)(MAX_BLOCK_THREADS - 1) << THREAD_BITS);
}

static bool is_one_thread(uint64_t stamp) {
    return !(stamp >> THREAD_BITS & stamp & (MAX_BLOCK_THREADS - 1));
}

static bool is_in_order(const struct warp *w, int lane, uint64_t earlier, uint64_t mine) {
    if (earlier >= IN_FLIGHT) return false;
    if (earlier & mine & STRONG || !((earlier ^ mine) & THREAD_CODE)) return true;
    if ((earlier ^ mine) & WARP_CODE || earlier >= w->last_sync[lane]) return false;
    return !is_one_thread(earlier) || earlier < w->last_sync[earlier % N_LANES];
}

/* For a stamp from after the block's last barrier. */
static void check_order(const struct warp *w, const struct access *a, int lane, uint32_t offset,
                        uint64_t earlier, uint64_t mine, const char *deed) {
    if (is_in_order(w, lane, earlier, mine)) return;
    const struct instr *other = &w->block->kernel->code[earlier % TICK >> INSTR_SHIFT];
    if (earlier >= IN_FLIGHT)
        warp_fault(w, a->in, lane, FAULT_OTHER,
                   "%s of shared memory at offset %u before the wait for the cp.async at %s",
                   access_name(a), offset, warp_locate(w, other).text);
    char who[32] = "other threads";
    if (is_one_thread(earlier))
        snprintf(who, sizeof who, "thread %d", (int)(earlier % MAX_BLOCK_THREADS));
    warp_fault(w, a->in, lane, FAULT_OTHER,
               "race: %s of shared memory at offset %u, which %s %s with no barrier since, at %s",
               access_name(a), offset, who, deed, warp_locate(w, other).text);
}

/* `mine`, and those threads of `old` that no barrier has put in order. */
INLINE uint64_t joined(uint64_t old, uint64_t mine, uint64_t last_barrier, uint64_t last_sync) {
    const uint64_t of_warps = old >= last_barrier ? old & WARP_CODE : 0;
    return mine | (old >= last_sync ? old & THREAD_CODE : of_warps);
}

INLINE void record_reads(struct warp *w, const struct access *a, const uint32_t offsets[],
                         uint32_t lanes, int shift, uint32_t n_pieces) {
    const struct shared_memory s = w->block->shared;
    const uint64_t stamp = s.now | signature(w, a->in) | (a->in->flags & FLAG_STRONG ? STRONG : 0);
    const uint64_t receivers = a->intent == INTENT_READ_FOR_WARP ? LANE_CODE : 0;
    uint32_t uninitialised = 0;
    EACH_OF(lane, lanes) {
        const uint64_t mine = (stamp ^ BOTH_WAYS(lane)) | receivers;
        for (size_t i = offsets[lane] >> shift, end = i + n_pieces; i < end; i++) {
            if (__builtin_expect(s.written[i] - 1 >= s.last_barrier - 1, 0)) {
                if (s.written[i])
                    check_order(w, a, lane, i << shift, s.written[i], mine, "wrote");
                else
                    uninitialised |= lane_bit[lane];
            }
            s.read[i] = joined(s.read[i], mine, s.last_barrier, w->last_sync[lane]);
        }
    }
    w->block->out->n_uninitialised += count_lanes(uninitialised);
}

INLINE void record_writes(struct warp *w, const struct access *a, const uint32_t offsets[],
                          uint32_t lanes, int shift, uint32_t n_pieces) {
    const struct shared_memory s = w->block->shared;
    const bool is_strong = a->intent == INTENT_UPDATE || a->in->flags & FLAG_STRONG;
    const uint64_t stamp = (a->intent == INTENT_COPY ? IN_FLIGHT : s.now) | signature(w, a->in) |
                           (is_strong ? STRONG : 0);
    EACH_OF(lane, lanes) {
        const uint64_t mine = stamp ^ BOTH_WAYS(lane);
        for (size_t i = offsets[lane] >> shift, end = i + n_pieces; i < end; i++) {
            const uint64_t old = s.written[i];
            if (old >= s.last_barrier) check_order(w, a, lane, i << shift, old, mine, "wrote");
            if (s.read[i] >= s.last_barrier)
                check_order(w, a, lane, i << shift, s.read[i], mine, "read");
            s.written[i] = is_strong ? joined(old, mine, s.last_barrier, w->last_sync[lane]) : mine;
        }
    }
}

void shared_complete(struct warp *w, const struct copy *copy, uint32_t lanes) {
    const struct shared_memory s = w->block->shared;
    const int shift = __builtin_ctz(w->block->kernel->least_shared_store);
    const uint64_t stamp = s.now | signature(w, copy->in);
    const uint32_t n_pieces = copy->n_bytes >> shift;
    EACH_OF(lane, lanes) {
        uint64_t *written = &s.written[copy->to[lane] >> shift];
        written[0] = stamp ^ BOTH_WAYS(lane);
        for (uint32_t i = 1; i < n_pieces; i++) written[i] = written[0];
    }
}

/* The turns beyond the first that one pass takes: the most different units that share a bank. */
static uint32_t count_extra_turns(const uint32_t units[], uint32_t lanes, uint32_t n_banks) {
    uint32_t distinct[N_LANES][N_LANES], most = 1;
    uint8_t n[N_LANES] = {0};
    EACH_OF(lane, lanes) {
        const uint32_t bank = units[lane] & (n_banks - 1);
        uint32_t i = 0;
        while (i < n[bank] && distinct[bank][i] != units[lane]) i++;
        if (i < n[bank]) continue;
        distinct[bank][n[bank]++] = units[lane];
        if (n[bank] > most) most = n[bank];
    }
    return most - 1;
}

/* The banks are 128 bytes across. Accesses of 8 bytes go by half warps, and of 16 by quarters. */
static uint32_t count_conflicts(const uint32_t offsets[], uint32_t lanes, uint32_t n_bytes) {
    const int shift = n_bytes < 4 ? 2 : __builtin_ctz(n_bytes);
    const uint32_t n_banks = 128U >> shift, pass = ALL_LANES >> (N_LANES - n_banks);

    /* Usually each lane has a bank to itself, or all of them read from one row of the banks. */
    uint32_t units[N_LANES], taken = 0;
    const uint32_t row = offsets[first_lane(lanes)] / 128;
    for (uint32_t i = 0; i < N_LANES; i++) {
        units[i] = offsets[i] >> shift;
        const uint32_t bit = 1U << ((units[i] & (n_banks - 1)) | (i & -n_banks));
        taken |= pick(lanes & lane_bit[i], bit, 0);
    }
    if (count_lanes(taken) == count_lanes(lanes)) return 0;
    if (!(lanes & LANES_WHERE(i, offsets[i] / 128 != row))) return 0;

    uint32_t n_conflicts = 0;
    for (uint32_t first = 0; first < N_LANES; first += n_banks)
        n_conflicts += count_extra_turns(units, lanes & pass << first, n_banks);
    return n_conflicts;
}

void shared_access(struct warp *w, const struct access *a, const uint32_t offsets[],
                   uint32_t lanes) {
    struct block *b = w->block;
    b->shared.is_used = true;
    const uint32_t n_conflicts = count_conflicts(offsets, lanes, a->n_bytes);
    if (n_conflicts) {
        b->out->n_conflicts += n_conflicts;
        b->out->conflicts[a->in - b->kernel->code] += n_conflicts;
    }

    const bool reads = a->intent <= INTENT_READ_FOR_WARP;
    if (!reads && a->n_bytes < b->kernel->least_shared_store) split_pieces(b, a->n_bytes);
    const int shift = __builtin_ctz(b->kernel->least_shared_store);
    const uint32_t n_pieces = a->n_bytes >> shift;

    /* The calls with one piece are compiled without the inner loop. */
    if (reads && n_pieces <= 1)
        record_reads(w, a, offsets, lanes, shift, 1);
    else if (reads)
        record_reads(w, a, offsets, lanes, shift, n_pieces);
    else if (n_pieces == 1)
        record_writes(w, a, offsets, lanes, shift, 1);
    else
        record_writes(w, a, offsets, lanes, shift, n_pieces);
}
