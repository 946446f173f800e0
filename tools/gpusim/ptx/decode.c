/* The statements of a kernel. Calls are inlined, with their arguments in local memory. */
#include "tools/gpusim/ptx/decoder.h"

#include "base/mem.h"
#include "base/util.h"

enum { MAX_CALL_DEPTH = 16, MAX_ARGUMENTS = 32 };

/* The label at the end of an inlined function. No PTX name can be spelt so. */
#define RETURN_LABEL token_of("<return>")

struct scope {
    size_t n_symbols, n_labels, n_jumps;
    uint32_t local_bytes;
};

static void read_statements(struct decoder *d);

static struct scope open_scope(const struct decoder *d) {
    return (struct scope){d->symbols.n, d->labels.n, d->jumps.n, d->local_bytes};
}

/* Resolves the scope's jumps to its own labels, and leaves the others to the scope around it. */
static void close_scope(struct decoder *d, struct scope s) {
    size_t n_left = s.n_jumps;
    for (size_t j = s.n_jumps; j < d->jumps.n; j++) {
        const struct label jump = d->jumps.at[j];
        size_t l = s.n_labels;
        while (l < d->labels.n && !token_equals(d->labels.at[l].name, jump.name)) l++;
        if (l < d->labels.n)
            d->code.at[jump.instr].target = (int32_t)d->labels.at[l].instr;
        else
            d->jumps.at[n_left++] = jump;
    }
    d->jumps.n = n_left;
    d->symbols.n = s.n_symbols;
    d->labels.n = s.n_labels;
    d->local_bytes = s.local_bytes;
}

static struct instr unguarded(const struct decoder *d, enum flow flow) {
    return (struct instr){.flow = flow,
                          .guard = 2 * SLOT_FALSE,
                          .guard_flip = UINT32_MAX,
                          .location = (int32_t)d->locations.n - 1};
}

static void add_jump(struct decoder *d, struct instr in, enum flow flow, struct token label) {
    in.flow = flow;
    LIST_ADD(d, d->jumps, (struct label){label, d->code.n});
    LIST_ADD(d, d->code, in);
}

static void add_operation(struct decoder *d, struct instr in, struct token word) {
    char shape[MAX_OPERANDS + 1];
    const struct opcode op = opcode_read(d, word, &in);
    operands_read(d, &in, shape);
    opcode_bind(d, &op, shape, &in);
    LIST_ADD(d, d->code, in);
}

/* Adds the names of a list in brackets, if one is next, to the n in `arguments`. */
static int read_arguments(struct decoder *d, struct symbol arguments[], int n) {
    if (!lex_accept(&d->lx, "(")) return n;
    while (!lex_accept(&d->lx, ")")) {
        if (n == MAX_ARGUMENTS) lex_fail(&d->lx, "too many arguments");
        arguments[n++] = symbols_find(d, lex_take(&d->lx));
        lex_accept(&d->lx, ",");
    }
    lex_accept(&d->lx, ",");
    return n;
}

/* Makes each formal parameter in the next list another name for an argument, from `at` on. */
static int bind_arguments(struct decoder *d, const struct symbol arguments[], int n, int at) {
    if (!lex_accept(&d->lx, "(")) return at;
    while (!lex_accept(&d->lx, ")")) {
        if (at == n) lex_fail(&d->lx, "a call has too few arguments");
        lex_expect(&d->lx, ".param");
        struct symbol s = arguments[at++];
        s.name = lex_variable(&d->lx).name;
        LIST_ADD(d, d->symbols, s);
        lex_accept(&d->lx, ",");
    }
    return at;
}

static void add_call(struct decoder *d, struct instr in) {
    struct lexer *lx = &d->lx;
    struct symbol arguments[MAX_ARGUMENTS];
    int n = read_arguments(d, arguments, 0);
    const struct token name = lex_take(lx);
    lex_accept(lx, ",");
    n = read_arguments(d, arguments, n);
    if (token_is(name, "__assertfail")) {
        add_operation(d, in, token_of("trap"));
        return;
    }
    const struct definition *callee = module_find(d->module, name);
    if (!callee || callee->kind != DEFINES_FUNCTION || d->call_depth == MAX_CALL_DEPTH)
        lex_fail(lx, "cannot call %.*s: it is external, indirect or recursive", name.n, name.text);

    const struct token resume = lx->next;
    const struct scope scope = open_scope(d);
    in.guard_flip = ~in.guard_flip;
    add_jump(d, in, FLOW_BRANCH, RETURN_LABEL);
    lex_seek(lx, callee->text);
    const int n_returned = bind_arguments(d, arguments, n, 0);
    lex_take(lx);
    bind_arguments(d, arguments, n, n_returned);
    lex_skip_past(lx, "{");
    d->call_depth++;
    read_statements(d);
    d->call_depth--;
    LIST_ADD(d, d->labels, (struct label){RETURN_LABEL, d->code.n});
    close_scope(d, scope);
    lx->next = resume;
}

static void read_instruction(struct decoder *d, struct token word) {
    struct lexer *lx = &d->lx;
    struct instr in = unguarded(d, FLOW_EXIT);
    if (token_is(word, "@")) {
        in.guard_flip = lex_accept(lx, "!") ? UINT32_MAX : 0;
        const struct symbol guard = symbols_find(d, lex_take(lx));
        if (guard.space) lex_fail(lx, "a guard that is no register");
        in.guard = guard.operand;
        word = lex_take(lx);
    }
    const bool returns = token_is(word, "ret") || token_is(word, "ret.uni");
    if (token_is(word, "bra") || token_is(word, "bra.uni")) {
        add_jump(d, in, FLOW_BRANCH, lex_take(lx));
    } else if (token_is(word, "brx.idx") || token_is(word, "brx.idx.uni")) {
        in.operand[in.n_operands++] = symbols_find(d, lex_take(lx)).operand;
        lex_expect(lx, ",");
        add_jump(d, in, FLOW_INDEXED_BRANCH, lex_take(lx));
    } else if (token_is(word, "call") || token_is(word, "call.uni")) {
        add_call(d, in);
    } else if (returns && d->call_depth) {
        add_jump(d, in, FLOW_BRANCH, RETURN_LABEL);
    } else if (returns || token_is(word, "exit")) {
        LIST_ADD(d, d->code, in);
    } else {
        add_operation(d, in, word);
    }
    lex_expect(lx, ";");
}

/* The table of an indexed branch is a run of branches, after one that jumps over them. */
static void read_branch_targets(struct decoder *d) {
    const size_t head = d->code.n;
    LIST_ADD(d, d->code, unguarded(d, FLOW_BRANCH));
    do add_jump(d, unguarded(d, FLOW_BRANCH), FLOW_BRANCH, lex_take(&d->lx));
    while (lex_accept(&d->lx, ","));
    d->code.at[head].target = (int32_t)d->code.n;
}

static struct place read_place(struct lexer *lx) {
    struct place p;
    p.file = (int)lex_integer(lx);
    p.line = (int)lex_integer(lx);
    p.column = (int)lex_integer(lx);
    return p;
}

static void read_location(struct decoder *d) {
    struct location l = {.at = read_place(&d->lx)};
    if (lex_accept(&d->lx, ",")) {
        lex_skip_past(&d->lx, "inlined_at");
        l.inlined_at = read_place(&d->lx);
    }
    LIST_ADD(d, d->locations, l);
}

static void read_directive(struct decoder *d, struct token word) {
    if (token_is(word, ".reg"))
        symbols_declare_registers(d);
    else if (token_is(word, ".shared"))
        symbols_declare_variable(d, SPACE_SHARED);
    else if (token_is(word, ".local") || token_is(word, ".param"))
        symbols_declare_variable(d, SPACE_LOCAL);
    else if (token_is(word, ".branchtargets"))
        read_branch_targets(d);
    else if (token_is(word, ".pragma"))
        lex_take(&d->lx);
    else
        lex_fail(&d->lx, "unknown directive '%.*s'", word.n, word.text);
    lex_expect(&d->lx, ";");
}

/* Reads up to and including a closing brace. */
static void read_statements(struct decoder *d) {
    while (!lex_accept(&d->lx, "}")) {
        const struct token word = lex_take(&d->lx);
        if (token_is(word, "{")) {
            const struct scope scope = open_scope(d);
            read_statements(d);
            close_scope(d, scope);
        } else if (token_is(word, ".loc")) {
            read_location(d);
        } else if (word.text[0] == '.') {
            read_directive(d, word);
        } else if (lex_accept(&d->lx, ":")) {
            LIST_ADD(d, d->labels, (struct label){word, d->code.n});
        } else if (!token_is(word, ";")) {
            read_instruction(d, word);
        }
    }
}

static void read_header(struct decoder *d) {
    struct lexer *lx = &d->lx;
    lex_take(lx);
    lex_expect(lx, "(");
    while (!lex_accept(lx, ")")) {
        lex_expect(lx, ".param");
        symbols_declare_variable(d, SPACE_PARAM);
        lex_accept(lx, ",");
    }
    while (!lex_accept(lx, "{")) {
        if (lex_accept(lx, ".maxntid")) {
            d->kernel->max_threads = 1;
            do d->kernel->max_threads *= (uint32_t)lex_integer(lx);
            while (lex_accept(lx, ","));
        } else if (lex_accept(lx, ".minnctapersm") || lex_accept(lx, ".maxnreg")) {
            lex_integer(lx);
        } else {
            lex_fail(lx, "unknown directive '%.*s'", lx->next.n, lx->next.text);
        }
    }
}

static void spread_constants(struct decoder *d) {
    struct kernel *k = d->kernel;
    k->shared_bytes = (uint32_t)round_up_size(k->shared_bytes, d->dynamic_alignment);
    d->constants.at[0] = k->shared_bytes;
    char *memory = arena_array(&k->arena, 2 * d->constants.n + 1, SLOT_BYTES, d->lx.err);
    if (!memory) longjmp(d->lx.escape, 1);
    k->constants = memory + -(uintptr_t)memory % SLOT_BYTES;
    uint32_t *words = (uint32_t *)k->constants;
    for (size_t slot = 0; slot < 2 * d->constants.n; slot++)
        for (int i = 0; i < N_LANES; i++)
            *words++ = (uint32_t)(d->constants.at[slot / 2] >> slot % 2 * 32);
}

static bool decode(struct decoder *d, const struct definition *entry) {
    if (setjmp(d->lx.escape)) return false;
    LIST_ADD(d, d->register_types, TYPE_PRED); /* SLOT_FALSE */
    LIST_ADD(d, d->register_types, TYPE_U32);  /* SLOT_DISCARD */
    LIST_ADD(d, d->constants, 0);
    lex_seek(&d->lx, entry->text);
    read_header(d);
    read_statements(d);
    LIST_ADD(d, d->code, unguarded(d, FLOW_EXIT));
    close_scope(d, (struct scope){0});
    if (d->jumps.n)
        lex_fail(&d->lx, "unknown label %.*s", d->jumps.at[0].name.n, d->jumps.at[0].name.text);
    slots_assign(d);
    spread_constants(d);
    return true;
}

void kernel_destroy(struct kernel *k) {
    if (!k) return;
    mem_free(k->code);
    mem_free(k->locations);
    mem_free(k->params);
    arena_free(&k->arena);
    mem_free(k);
}

struct kernel *kernel_create(struct module *m, const struct definition *entry,
                             const struct op_row *const tables[], struct pawl_error *err) {
    struct kernel *k = mem_zalloc(sizeof *k, err);
    if (!k) return NULL;
    k->module = m;
    k->least_shared_store = 16;
    k->name = arena_copy(&k->arena, entry->name.text, (size_t)entry->name.n, err);
    struct decoder d = {.lx = {.start = m->text, .err = err},
                        .module = m,
                        .kernel = k,
                        .tables = tables,
                        .dynamic_alignment = 1};
    const bool ok = k->name && decode(&d, entry);
    k->code = d.code.at;
    k->n_instrs = d.code.n;
    k->locations = d.locations.at;
    k->params = d.params.at;
    k->n_params = d.params.n;
    mem_free(d.register_types.at);
    mem_free(d.constants.at);
    mem_free(d.symbols.at);
    mem_free(d.shared_variables.at);
    mem_free(d.labels.at);
    mem_free(d.jumps.at);
    if (ok) return k;
    kernel_destroy(k);
    return NULL;
}
