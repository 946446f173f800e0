/* PTX names thousands of registers. Packed into slots, a warp's fit in the processor's cache.
 *
 * A register holds its slot from its first mention to its last, and throughout any loop that this
 * span meets, unless it is set and used up within one straight run of instructions. */
#include "tools/gpusim/ptx/decoder.h"

struct lifetime {
    int first, last; /* instructions; `last` is 0 for a register that is never mentioned */
    bool starts_set; /* its first mention sets it in every lane that gets there */
    uint32_t slot;
    struct lifetime *next_starting, *next_ending, *next_free;
};

struct point {
    bool is_target;
    int run;                  /* counts the branch targets so far */
    int loop_start, loop_end; /* overlapping loops count as one; outside any, the point itself */
    struct lifetime *starting, *ending;
};

static void mention(struct lifetime *lives, uint32_t operand, int at, bool sets) {
    if (operand & OPERAND_CONSTANT) return;
    struct lifetime *life = &lives[operand / 2];
    if (!life->last) *life = (struct lifetime){.first = at, .starts_set = sets};
    life->last = at + 1;
}

static void find_loops(const struct instr *code, int n, struct point *points) {
    for (int i = 0; i < n; i++) points[i].loop_end = i;
    for (int i = 0; i < n; i++) {
        if (code[i].flow != FLOW_BRANCH && code[i].flow != FLOW_INDEXED_BRANCH) continue;
        points[code[i].target].is_target = true;
        if (code[i].target < i) points[code[i].target].loop_end = i;
    }
    for (int start = 0, run = 0; start < n;) {
        int end = start;
        for (int i = start; i <= end; i++)
            if (points[i].loop_end > end) end = points[i].loop_end;
        for (int i = start; i <= end; i++) {
            points[i].run = run += points[i].is_target;
            points[i].loop_start = start;
            points[i].loop_end = end;
        }
        start = end + 1;
    }
}

static void find_lifetimes(const struct decoder *d, struct lifetime *lives, struct point *points) {
    for (int at = 0; at < (int)d->code.n; at++) {
        const struct instr *in = &d->code.at[at];
        mention(lives, in->guard, at, false);
        for (int i = in->n_operands; i-- > 0;) /* sources first */
            mention(lives, in->operand[i], at, i < in->n_results && in->guard == 2 * SLOT_FALSE);
    }
    for (size_t i = SLOT_DISCARD + 1; i < d->register_types.n; i++) {
        struct lifetime *life = &lives[i];
        if (!life->last) continue;
        struct point *first = &points[life->first], *last = &points[life->last - 1];
        if (!life->starts_set || first->run != last->run) {
            first = &points[first->loop_start];
            last = &points[last->loop_end];
        }
        life->next_starting = first->starting;
        life->next_ending = last->ending;
        first->starting = last->ending = life;
    }
}

/* Lanes that have parted use one slot for different registers, so those must be laid out alike. */
enum layout { LAYOUT_WORD, LAYOUT_WIDE, LAYOUT_MASK, N_LAYOUTS };

static enum layout layout_of(enum type type) {
    return type == TYPE_PRED ? LAYOUT_MASK : type_bytes(type) == 8 ? LAYOUT_WIDE : LAYOUT_WORD;
}

static uint32_t pack(const struct decoder *d, struct lifetime *lives, const struct point *points) {
    struct lifetime *ended[N_LAYOUTS] = {0}; /* those whose slots are free */
    uint32_t n_slots = SLOT_FIRST;
    for (size_t at = 0; at < d->code.n; at++) {
        for (struct lifetime *life = points[at].starting; life; life = life->next_starting) {
            const enum layout layout = layout_of(d->register_types.at[life - lives]);
            if (ended[layout]) {
                life->slot = ended[layout]->slot;
                ended[layout] = ended[layout]->next_free;
            } else {
                life->slot = n_slots;
                n_slots += layout == LAYOUT_WIDE ? 2 : 1;
            }
        }
        for (struct lifetime *life = points[at].ending; life; life = life->next_ending) {
            const enum layout layout = layout_of(d->register_types.at[life - lives]);
            life->next_free = ended[layout];
            ended[layout] = life;
        }
    }
    return n_slots + 1; /* so that any register can be read as a wide one */
}

static void rewrite(const struct lifetime *lives, uint32_t *operand) {
    if (!(*operand & OPERAND_CONSTANT)) *operand = lives[*operand / 2].slot * SLOT_BYTES;
}

void slots_assign(struct decoder *d) {
    struct arena scratch = {0};
    struct lifetime *lives = arena_array(&scratch, d->register_types.n, sizeof *lives, d->lx.err);
    struct point *points = arena_array(&scratch, d->code.n, sizeof *points, d->lx.err);
    if (!lives || !points) {
        arena_free(&scratch);
        longjmp(d->lx.escape, 1);
    }
    find_loops(d->code.at, (int)d->code.n, points);
    find_lifetimes(d, lives, points);
    d->kernel->n_slots = pack(d, lives, points);
    lives[SLOT_FALSE].slot = SLOT_FALSE;
    lives[SLOT_DISCARD].slot = SLOT_DISCARD;
    for (struct instr *in = d->code.at; in < d->code.at + d->code.n; in++) {
        rewrite(lives, &in->guard);
        for (int i = 0; i < in->n_operands; i++) rewrite(lives, &in->operand[i]);
    }
    arena_free(&scratch);
}
