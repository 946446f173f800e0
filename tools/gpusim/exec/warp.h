/* warp.h: the state of a running block, and how an instruction gets at its operands. */
#ifndef TOOLS_GPUSIM_EXEC_WARP_H
#define TOOLS_GPUSIM_EXEC_WARP_H

#include "tools/gpusim/exec/lanes.h"
#include "tools/gpusim/exec/launch.h"

/* shared.c says what a stamp is. */
struct shared_memory {
    char *data;
    uint32_t n_bytes;
    uint64_t *written, *read; /* a stamp for each piece of kernel->least_shared_store bytes */
    uint64_t now, last_barrier;
    bool is_used;
};

struct block {
    const struct launch *launch;
    struct kernel *kernel;
    struct outcome *out;
    uint32_t index[3];
    struct shared_memory shared;
    uint32_t n_arrived, n_votes; /* at the barrier: threads, and those whose predicate holds */
    bool has_waited;             /* some thread of the launch, for the earlier kernels */
    bool has_let_next_start;     /* likewise */
    jmp_buf escape;
};

/* One cp.async, in the lanes where it is not yet complete. */
struct copy {
    const struct instr *in;
    uint32_t lanes, n_bytes;
    uint32_t group[N_LANES], to[N_LANES], n_real[N_LANES];
    char *from[N_LANES];
};

struct copies {
    struct copy *at; /* oldest first */
    size_t n, capacity;
    uint32_t n_groups[N_LANES]; /* committed so far */
};

struct warp {
    char *base[2]; /* plus an operand, by its OPERAND_CONSTANT bit, is the slot */
    struct block *block;
    uint32_t first_thread;
    uint32_t live, parked, at_barrier; /* each is a subset of the one before */
    int32_t pc[N_LANES];
    uint32_t n_parted_loops;
    int32_t favoured_pc;
    uint32_t tid[3][N_LANES];
    uint64_t last_sync[N_LANES]; /* the time of each lane's last barrier, of either kind */
    char *local;
    struct copies copies;
    uint32_t have_waited; /* lanes, for the earlier kernels */
};

/* Runs until every lane has ended or is at the barrier, or until other warps are due a turn. */
void warp_run(struct warp *w);

/* Lets the lanes at the barrier go on. */
void warp_pass_barrier(struct warp *w);

/* Ends the launch. */
_Noreturn void warp_fault(const struct warp *w, const struct instr *in, int lane, enum fault fault,
                          const char *format, ...) PRINTF_LIKE(5);

struct place_text {
    char text[1000];
};
struct place_text warp_locate(const struct warp *w, const struct instr *in);

/* ---- Operands, by their number in the instruction ---- */

static inline uint32_t *words(const struct warp *w, const struct instr *in, int i) {
    const uint32_t operand = in->operand[i];
    return __builtin_assume_aligned(w->base[operand & OPERAND_CONSTANT] + operand, SLOT_BYTES);
}

static inline bool is_wide(const struct instr *in, int i) { return in->wide >> i & 1; }

static inline uint64_t wide_at(const uint32_t *slot, int lane) {
    return slot[lane] | (uint64_t)slot[lane + N_LANES] << 32;
}

static inline uint64_t value_of(const struct warp *w, const struct instr *in, int i, int lane) {
    return is_wide(in, i) ? wide_at(words(w, in, i), lane) : words(w, in, i)[lane];
}

static inline void set_value(struct warp *w, const struct instr *in, int i, int lane, uint64_t x) {
    words(w, in, i)[lane] = (uint32_t)x;
    if (is_wide(in, i)) words(w, in, i)[lane + N_LANES] = (uint32_t)(x >> 32);
}

static inline uint32_t predicate(const struct warp *w, const struct instr *in, int i) {
    uint32_t mask = *words(w, in, i);
    if (in->operand[i] & OPERAND_CONSTANT && mask) mask = ALL_LANES;
    return in->negated >> i & 1 ? ~mask : mask;
}

static inline void set_predicate(struct warp *w, const struct instr *in, int i, uint32_t lanes,
                                 uint32_t mask) {
    *words(w, in, i) = (*words(w, in, i) & ~lanes) | (mask & lanes);
}

/* The low bits of x that an integer type has, extended to 64. */
static inline uint64_t extend(uint64_t x, enum type type) {
    const unsigned spare = (64 - 8 * type_bytes(type)) % 64;
    return type & TYPE_SIGNED ? (uint64_t)((int64_t)(x << spare) >> spare) : x << spare >> spare;
}

#endif
