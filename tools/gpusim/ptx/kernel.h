/* kernel.h: a decoded kernel, and the table rows that say which instructions exist.
 *
 * A register lives in a slot: one 32-bit word for each lane of the warp. A 64-bit register takes
 * two slots, low words first. Above a narrower register's width the bits mean nothing. A predicate
 * is a mask of lanes in its slot's first word. An operand is the byte offset of a slot, plus
 * OPERAND_CONSTANT if the slot is one of the kernel's constants. */
#ifndef TOOLS_GPUSIM_PTX_KERNEL_H
#define TOOLS_GPUSIM_PTX_KERNEL_H

#include "base/arena.h"

#include <stdint.h>

enum { N_LANES = 32, SLOT_BYTES = 4 * N_LANES, OPERAND_CONSTANT = 1, MAX_OPERANDS = 14 };

/* The slots that every kernel has. */
enum { SLOT_FALSE, SLOT_DISCARD, SLOT_SCRATCH = SLOT_DISCARD + 2, SLOT_FIRST = SLOT_SCRATCH + 3 };

/* The low three bits are 1 + log2 of the size in bytes. */
enum type {
    TYPE_NONE,
    TYPE_SIGNED = 8,
    TYPE_FLOAT = 16,
    TYPE_BRAIN = 32,
    TYPE_PAIR = 64,
    TYPE_U8 = 1,
    TYPE_U16,
    TYPE_U32,
    TYPE_U64,
    TYPE_S8 = TYPE_SIGNED | TYPE_U8,
    TYPE_S16,
    TYPE_S32,
    TYPE_S64,
    TYPE_F16 = TYPE_FLOAT | TYPE_U16,
    TYPE_F32,
    TYPE_F64,
    TYPE_BF16 = TYPE_BRAIN | TYPE_F16,
    TYPE_F16X2 = TYPE_PAIR | TYPE_F32,
    TYPE_BF16X2 = TYPE_BRAIN | TYPE_F16X2,
    TYPE_PRED = 128 | TYPE_U32,
};

static inline unsigned type_bytes(enum type type) { return 1U << (type & 7) >> 1; }

enum space { SPACE_GENERIC, SPACE_GLOBAL, SPACE_SHARED, SPACE_LOCAL, SPACE_PARAM };
enum rounding { ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP };

/* A comparison is the set of outcomes for which it holds. */
enum { IF_LESS = 1, IF_EQUAL = 2, IF_GREATER = 4, IF_UNORDERED = 8 };

enum combine {
    COMBINE_NONE,
    COMBINE_AND,
    COMBINE_OR,
    COMBINE_XOR,
    COMBINE_ADD,
    COMBINE_MIN,
    COMBINE_MAX,
    COMBINE_INC,
    COMBINE_DEC,
    COMBINE_EXCH,
    COMBINE_CAS,
};

enum {
    FLAG_FTZ = 1,
    FLAG_SAT = 2,
    FLAG_TO_INTEGER = 4, /* .rni and the like */
    FLAG_STRONG = 8,     /* an access that may race: .volatile, .relaxed and the like */
    FLAG_TRANSPOSE = 16,
    FLAG_CACHE_HINT = 32,
    FLAG_READ_ONLY = 64, /* .nc */
};

/* Each of the first four has an x, a y and a z. */
enum special {
    SPECIAL_TID = 0,
    SPECIAL_NTID = 3,
    SPECIAL_CTAID = 6,
    SPECIAL_NCTAID = 9,
    SPECIAL_LANEID = 12,
    SPECIAL_WARPID,
    SPECIAL_LANEMASK_EQ,
    SPECIAL_LANEMASK_LT,
    SPECIAL_LANEMASK_LE,
    SPECIAL_LANEMASK_GT,
    SPECIAL_LANEMASK_GE,
    SPECIAL_DYNAMIC_SHARED,
    SPECIAL_TIME,
};

/* How the scheduler treats an instruction. */
enum flow {
    FLOW_LANEWISE,   /* `run` writes every lane's results; the scheduler restores the idle lanes' */
    FLOW_MASKED,     /* `run` keeps to the lanes that it is given */
    FLOW_WHOLE_WARP, /* waits for all 32 lanes */
    FLOW_MEMBERS,    /* waits for the lanes that its last operand names */
    FLOW_WARP_BARRIER,    /* the same, but they may wait at different instructions */
    FLOW_BARRIER,         /* waits for the block */
    FLOW_ALIGNED_BARRIER, /* the same, and a warp's lanes must wait at one instruction */
    FLOW_BRANCH,
    FLOW_INDEXED_BRANCH,
    FLOW_EXIT,
};

struct warp;
struct instr;
typedef void op_fn(struct warp *w, const struct instr *in, uint32_t lanes);
typedef uint64_t scalar_fn(const struct instr *in, const uint64_t source[]);

struct instr {
    op_fn *run;
    uint32_t guard, guard_flip; /* it runs in the lanes of (predicate `guard`) ^ guard_flip */
    uint8_t flow, n_operands, n_results, n_elements;
    uint8_t compare, combine, space, rounding;
    uint8_t type[3];
    uint16_t flags;
    uint16_t wide, predicates, negated; /* a bit for each operand */
    uint32_t operand[MAX_OPERANDS];     /* results first; vectors are spelt out */
    int32_t offset[2];                  /* added to the first and the second address */
    int32_t target;                     /* of a branch */
    int32_t location;                   /* an index into the kernel's, or -1 */
    const struct op_row *row;
};

/* One form of an instruction. A table ends with a row of zeros.
 *
 * pattern  The name, then groups of modifiers: one of `a|b`, or at most one of `a|b?`. Types come
 *          in the order given, and other modifiers in any.
 * shape    A letter for each operand: d result, s source, a address, x special register.
 *          D and S are as many results or sources as the vector modifier says. */
struct op_row {
    const char *pattern, *shape;
    op_fn *run;
    enum flow flow;
    op_fn *modes; /* runs in place of `run` if there is .ftz, .sat or a directed rounding */
    scalar_fn *scalar;
};

struct place {
    int file, line, column;
};

struct location {
    struct place at, inlined_at; /* file 0 is nowhere */
};

struct kernel_param {
    uint32_t offset, n_bytes;
};

struct kernel {
    const char *name;
    const struct module *module;
    struct instr *code;
    size_t n_instrs;
    struct location *locations;
    struct kernel_param *params;
    size_t n_params;
    char *constants; /* two slots each */
    uint32_t n_slots, param_bytes, local_bytes;
    uint32_t shared_bytes;       /* static; dynamic shared memory starts here */
    uint32_t least_shared_store; /* in bytes, of those that it has made so far; at most 16 */
    uint32_t max_threads;        /* by __launch_bounds__, or 0 */
    struct arena arena;
};

#endif
