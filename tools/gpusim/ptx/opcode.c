/* Matching an opcode and its modifiers against the table rows. */
#include "tools/gpusim/ptx/decoder.h"

#include "base/util.h"

#define SETS(member) offsetof(struct instr, member)

/* The modifiers that handlers read from the instruction. The others only choose a row. */
static const struct {
    const char *name;
    uint8_t field, value;
    uint16_t flags;
} meanings[] = {
    {"global", SETS(space), SPACE_GLOBAL, 0},
    {"const", SETS(space), SPACE_GLOBAL, 0},
    {"shared", SETS(space), SPACE_SHARED, 0},
    {"shared::cta", SETS(space), SPACE_SHARED, 0},
    {"local", SETS(space), SPACE_LOCAL, 0},
    {"param", SETS(space), SPACE_PARAM, 0},
    {"v2", SETS(n_elements), 2, 0},
    {"v4", SETS(n_elements), 4, 0},
    {"x2", SETS(n_elements), 2, 0},
    {"x4", SETS(n_elements), 4, 0},
    {"rz", SETS(rounding), ROUND_ZERO, 0},
    {"rm", SETS(rounding), ROUND_DOWN, 0},
    {"rp", SETS(rounding), ROUND_UP, 0},
    {"rni", SETS(rounding), ROUND_NEAREST, FLAG_TO_INTEGER},
    {"rzi", SETS(rounding), ROUND_ZERO, FLAG_TO_INTEGER},
    {"rmi", SETS(rounding), ROUND_DOWN, FLAG_TO_INTEGER},
    {"rpi", SETS(rounding), ROUND_UP, FLAG_TO_INTEGER},
    {"eq", SETS(compare), IF_EQUAL, 0},
    {"ne", SETS(compare), IF_LESS | IF_GREATER, 0},
    {"lt", SETS(compare), IF_LESS, 0},
    {"lo", SETS(compare), IF_LESS, 0},
    {"le", SETS(compare), IF_LESS | IF_EQUAL, 0},
    {"ls", SETS(compare), IF_LESS | IF_EQUAL, 0},
    {"gt", SETS(compare), IF_GREATER, 0},
    {"hi", SETS(compare), IF_GREATER, 0},
    {"ge", SETS(compare), IF_GREATER | IF_EQUAL, 0},
    {"hs", SETS(compare), IF_GREATER | IF_EQUAL, 0},
    {"num", SETS(compare), IF_LESS | IF_EQUAL | IF_GREATER, 0},
    {"nan", SETS(compare), IF_UNORDERED, 0},
    {"equ", SETS(compare), IF_UNORDERED | IF_EQUAL, 0},
    {"neu", SETS(compare), IF_UNORDERED | IF_LESS | IF_GREATER, 0},
    {"ltu", SETS(compare), IF_UNORDERED | IF_LESS, 0},
    {"leu", SETS(compare), IF_UNORDERED | IF_LESS | IF_EQUAL, 0},
    {"gtu", SETS(compare), IF_UNORDERED | IF_GREATER, 0},
    {"geu", SETS(compare), IF_UNORDERED | IF_GREATER | IF_EQUAL, 0},
    {"and", SETS(combine), COMBINE_AND, 0},
    {"or", SETS(combine), COMBINE_OR, 0},
    {"xor", SETS(combine), COMBINE_XOR, 0},
    {"add", SETS(combine), COMBINE_ADD, 0},
    {"min", SETS(combine), COMBINE_MIN, 0},
    {"max", SETS(combine), COMBINE_MAX, 0},
    {"inc", SETS(combine), COMBINE_INC, 0},
    {"dec", SETS(combine), COMBINE_DEC, 0},
    {"exch", SETS(combine), COMBINE_EXCH, 0},
    {"cas", SETS(combine), COMBINE_CAS, 0},
    {"ftz", .flags = FLAG_FTZ},
    {"sat", .flags = FLAG_SAT},
    {"satfinite", .flags = FLAG_SAT},
    {"volatile", .flags = FLAG_STRONG},
    {"relaxed", .flags = FLAG_STRONG},
    {"acquire", .flags = FLAG_STRONG},
    {"release", .flags = FLAG_STRONG},
    {"nc", .flags = FLAG_READ_ONLY},
    {"trans", .flags = FLAG_TRANSPOSE},
    {"L2::cache_hint", .flags = FLAG_CACHE_HINT},
};

static void apply(struct token modifier, struct instr *in) {
    for (size_t i = 0; i < COUNT_OF(meanings); i++) {
        if (!token_is(modifier, meanings[i].name)) continue;
        if (meanings[i].field) ((uint8_t *)in)[meanings[i].field] = meanings[i].value;
        in->flags |= meanings[i].flags;
        return;
    }
}

static struct token up_to_dot(const char *p, const char *end) {
    const char *dot = memchr(p, '.', (size_t)(end - p));
    return (struct token){p, (int)((dot ? dot : end) - p)};
}

struct opcode opcode_read(struct decoder *d, struct token word, struct instr *in) {
    const char *end = word.text + word.n;
    struct opcode op = {.whole = word, .name = up_to_dot(word.text, end)};
    size_t n_types = 0;
    in->n_elements = 1;
    for (struct token t = op.name; t.text + t.n < end; op.modifiers[op.n_modifiers++] = t) {
        if (op.n_modifiers == MAX_MODIFIERS) lex_fail(&d->lx, "too many modifiers");
        t = up_to_dot(t.text + t.n + 1, end);
        const enum type type = token_type(t);
        if (!type) {
            apply(t, in);
            continue;
        }
        op.types |= 1U << op.n_modifiers;
        if (n_types < COUNT_OF(in->type)) in->type[n_types++] = type;
    }
    return op;
}

static bool is_in_group(struct token t, const char *group) {
    for (const char *p = group;; p++) {
        const char *start = p;
        while (*p && *p != '|' && *p != '?' && *p != ' ') p++;
        if (token_equals(t, (struct token){start, (int)(p - start)})) return true;
        if (*p != '|') return false;
    }
}

static bool fits_pattern(const struct opcode *op, const char *pattern) {
    if (pattern[0] != op->name.text[0] || !is_in_group(op->name, pattern)) return false;
    unsigned left = (1U << op->n_modifiers) - 1;
    for (const char *group = strchrnul(pattern, ' '); *group;) {
        const char *end = strchrnul(++group, ' ');
        const unsigned types = left & op->types, later_types = types & (types - 1);
        unsigned open = left & ~later_types;
        while (open && !is_in_group(op->modifiers[__builtin_ctz(open)], group)) open &= open - 1;
        if (!open && end[-1] != '?') return false;
        left &= ~(open & -open);
        group = end;
    }
    return !left;
}

/* Returns the number of results, or -1. */
static int fit_shape(const char *shape, const char *wanted, int n_elements) {
    int n_results = 0;
    for (; *wanted; wanted++) {
        const char letter = (char)(*wanted | 32);
        for (int i = 0; i < (letter == *wanted ? 1 : n_elements); i++, shape++) {
            const bool is_leading_source = letter == 's' && *shape == 'd' && !n_results;
            if (*shape != letter && !is_leading_source) return -1;
            n_results += letter == 'd';
        }
    }
    return *shape ? -1 : n_results;
}

void opcode_bind(struct decoder *d, const struct opcode *op, const char *shape, struct instr *in) {
    for (const struct op_row *const *table = d->tables; *table; table++) {
        for (const struct op_row *row = *table; row->pattern; row++) {
            if (!fits_pattern(op, row->pattern)) continue;
            const int n_results = fit_shape(shape, row->shape, in->n_elements);
            if (n_results < 0) continue;
            const bool has_modes = in->flags & (FLAG_FTZ | FLAG_SAT) || in->rounding;
            in->run = row->modes && has_modes ? row->modes : row->run;
            in->row = row;
            in->flow = row->flow;
            in->n_results = (uint8_t)n_results;
            return;
        }
    }
    lex_fail(&d->lx, "unknown instruction %.*s with %d operands", op->whole.n, op->whole.text,
             in->n_operands);
}
