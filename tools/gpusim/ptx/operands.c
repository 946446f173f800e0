/* The operands of an instruction. */
#include "tools/gpusim/ptx/decoder.h"

#include "base/util.h"

/* In the order of enum special. */
static const char *const special_names[] = {
    "%tid.x",       "%tid.y",       "%tid.z",       "%ntid.x",      "%ntid.y",
    "%ntid.z",      "%ctaid.x",     "%ctaid.y",     "%ctaid.z",     "%nctaid.x",
    "%nctaid.y",    "%nctaid.z",    "%laneid",      "%warpid",      "%lanemask_eq",
    "%lanemask_lt", "%lanemask_le", "%lanemask_gt", "%lanemask_ge", "%dynamic_smem_size",
    "%globaltimer", "%clock",       "%clock64",
};

static int find_special(struct token name) {
    if (name.n < 6 || name.text[0] != '%' || name.text[3] <= '9') return -1;
    for (int i = 0; i < (int)COUNT_OF(special_names); i++)
        if (token_is(name, special_names[i])) return min_int(i, SPECIAL_TIME);
    return -1;
}

static void add(struct decoder *d, struct instr *in, char *shape, char letter, uint32_t operand) {
    if (in->n_operands == MAX_OPERANDS) lex_fail(&d->lx, "too many operands");
    const enum type type =
        operand & OPERAND_CONSTANT ? TYPE_U64 : d->register_types.at[operand / 2];
    if (type_bytes(type) == 8) in->wide |= 1U << in->n_operands;
    if (type == TYPE_PRED) in->predicates |= 1U << in->n_operands;
    shape[in->n_operands] = letter;
    in->operand[in->n_operands++] = operand;
}

static uint32_t read_literal(struct decoder *d, const struct instr *in) {
    const enum type type = in->type[1] ? in->type[1] : in->type[0];
    const uint64_t bits = lex_literal(&d->lx, type);
    return symbols_constant(d, type == TYPE_PRED && bits ? UINT64_MAX : bits);
}

static void read_value(struct decoder *d, struct instr *in, char *shape, char letter) {
    struct lexer *lx = &d->lx;
    if (lex_accept(lx, "!")) in->negated |= 1U << in->n_operands;
    const int special = find_special(lx->next);
    if (lex_at_number(lx)) {
        add(d, in, shape, 's', read_literal(d, in));
    } else if (lex_accept(lx, "WARP_SZ")) {
        add(d, in, shape, 's', symbols_constant(d, N_LANES));
    } else if (lex_accept(lx, "_")) {
        add(d, in, shape, letter, 2 * SLOT_DISCARD);
    } else if (special >= 0) {
        lex_take(lx);
        add(d, in, shape, 'x', symbols_constant(d, (uint64_t)special));
    } else {
        const struct symbol s = symbols_find(d, lex_take(lx));
        add(d, in, shape, s.space ? 's' : letter, s.operand);
    }
}

static void read_address(struct decoder *d, struct instr *in, char *shape) {
    struct lexer *lx = &d->lx;
    const bool is_second = memchr(shape, 'a', in->n_operands);
    if (lex_at_number(lx)) {
        add(d, in, shape, 'a', symbols_constant(d, (uint64_t)lex_integer(lx)));
    } else {
        const struct symbol s = symbols_find(d, lex_take(lx));
        if (s.space) in->space = s.space; /* a call's .param is in local memory */
        add(d, in, shape, 'a', s.operand);
    }
    if (lex_accept(lx, "+")) {
        const int64_t offset = lex_integer(lx);
        if (offset != (int32_t)offset) lex_fail(lx, "an offset of more than 32 bits");
        in->offset[is_second] = (int32_t)offset;
    }
    lex_expect(lx, "]");
}

void operands_read(struct decoder *d, struct instr *in, char shape[MAX_OPERANDS + 1]) {
    struct lexer *lx = &d->lx;
    for (char letter = 'd'; !token_is(lx->next, ";"); letter = 's') {
        if (letter == 's') lex_expect(lx, ",");
        if (lex_accept(lx, "[")) {
            read_address(d, in, shape);
        } else if (lex_accept(lx, "{")) {
            do read_value(d, in, shape, letter);
            while (lex_accept(lx, ","));
            lex_expect(lx, "}");
        } else {
            do read_value(d, in, shape, letter);
            while (lex_accept(lx, "|"));
        }
    }
    if (in->flags & FLAG_CACHE_HINT && in->n_operands) in->n_operands--; /* the cache policy */
    shape[in->n_operands] = '\0';
}
