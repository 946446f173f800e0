/* The names of a kernel: registers, variables and constants. */
#include "tools/gpusim/ptx/decoder.h"

#include "base/util.h"

#include <stdlib.h>

#define MAX_REGISTERS (1 << 20)
#define MAX_VARIABLE_BYTES (1 << 20)

static uint32_t constant_operand(size_t index) {
    return (uint32_t)index * 2 * SLOT_BYTES + OPERAND_CONSTANT;
}

uint32_t symbols_constant(struct decoder *d, uint64_t value) {
    for (size_t i = 1; i < d->constants.n; i++)
        if (d->constants.at[i] == value) return constant_operand(i);
    LIST_ADD(d, d->constants, value);
    return constant_operand(d->constants.n - 1);
}

void symbols_declare_registers(struct decoder *d) {
    const struct variable v = lex_variable(&d->lx);
    for (struct token name = v.name;; name = lex_take(&d->lx)) {
        struct symbol s = {.name = name, .operand = 2 * (uint32_t)d->register_types.n};
        if (lex_accept(&d->lx, "<")) {
            s.count = (uint32_t)lex_integer(&d->lx);
            if (s.count > MAX_REGISTERS) lex_fail(&d->lx, "too many registers");
            lex_expect(&d->lx, ">");
        }
        for (size_t i = 0; i < max_size(s.count, 1); i++) LIST_ADD(d, d->register_types, v.type);
        LIST_ADD(d, d->symbols, s);
        if (!lex_accept(&d->lx, ",")) break;
    }
}

/* Puts `v` at the end of a space that holds *n_bytes so far. */
static struct symbol place(struct decoder *d, const struct variable *v, enum space space,
                           uint32_t *n_bytes) {
    if (v->n_bytes > MAX_VARIABLE_BYTES) lex_fail(&d->lx, "a variable of %zu bytes", v->n_bytes);
    const uint32_t offset = (uint32_t)round_up_size(*n_bytes, v->alignment);
    *n_bytes = offset + (uint32_t)v->n_bytes;
    return (struct symbol){.name = v->name, .space = space, .operand = symbols_constant(d, offset)};
}

/* A shared variable is placed once, however often its declaration is read. */
static struct symbol place_shared(struct decoder *d, const struct variable *v) {
    if (!v->n_bytes) {
        d->dynamic_alignment = (uint32_t)max_size(d->dynamic_alignment, v->alignment);
        return (struct symbol){v->name, SPACE_SHARED, 0, constant_operand(0)};
    }
    for (size_t i = 0; i < d->shared_variables.n; i++)
        if (d->shared_variables.at[i].name.text == v->name.text) return d->shared_variables.at[i];
    const struct symbol s = place(d, v, SPACE_SHARED, &d->kernel->shared_bytes);
    return LIST_ADD(d, d->shared_variables, s);
}

void symbols_declare_variable(struct decoder *d, enum space space) {
    struct kernel *k = d->kernel;
    const struct variable v = lex_variable(&d->lx);
    struct symbol s;
    if (space == SPACE_SHARED) {
        s = place_shared(d, &v);
    } else if (space == SPACE_LOCAL) {
        s = place(d, &v, space, &d->local_bytes);
        k->local_bytes = (uint32_t)max_size(k->local_bytes, round_up_size(d->local_bytes, 16));
    } else {
        s = place(d, &v, space, &k->param_bytes);
        const uint32_t n_bytes = (uint32_t)v.n_bytes;
        LIST_ADD(d, d->params, (struct kernel_param){k->param_bytes - n_bytes, n_bytes});
    }
    LIST_ADD(d, d->symbols, s);
}

static void create_global(struct decoder *d, struct definition *def, const struct variable *v) {
    struct lexer *lx = &d->lx;
    if (!v->n_bytes) lex_fail(lx, "%.*s has no size", v->name.n, v->name.text);
    struct allocation *a = heap_allocate(d->module->device, v->n_bytes, lx->err);
    if (!a) longjmp(lx->escape, 1);
    def->memory = a;
    heap_fill(a, a->address, a->n_bytes, 0);
    if (!lex_accept(lx, "=")) return;
    for (size_t at = 0; !token_is(lx->next, ";");) {
        if (lex_accept(lx, "{") || lex_accept(lx, "}") || lex_accept(lx, ",")) continue;
        if (at == a->n_bytes) lex_fail(lx, "too many initial values");
        const uint64_t bits = lex_literal(lx, v->type);
        memcpy(a->data + at, &bits, type_bytes(v->type));
        at += type_bytes(v->type);
    }
}

static struct symbol find_in_module(struct decoder *d, struct token name) {
    struct definition *def = module_find(d->module, name);
    if (!def || (def->kind != DEFINES_GLOBAL && def->kind != DEFINES_SHARED))
        lex_fail(&d->lx, "unknown name '%.*s'", name.n, name.text);
    const struct token resume = d->lx.next;
    lex_seek(&d->lx, def->text);
    const struct variable v = lex_variable(&d->lx);
    if (def->kind == DEFINES_GLOBAL && !def->memory) create_global(d, def, &v);
    d->lx.next = resume;
    if (def->kind == DEFINES_SHARED) return place_shared(d, &v);
    return (struct symbol){name, SPACE_GLOBAL, 0, symbols_constant(d, def->memory->address)};
}

struct symbol symbols_find(struct decoder *d, struct token name) {
    struct token stem = name;
    while (stem.n > 1 && stem.text[stem.n - 1] >= '0' && stem.text[stem.n - 1] <= '9') stem.n--;
    const size_t number = stem.n < name.n ? strtoul(name.text + stem.n, NULL, 10) : SIZE_MAX;
    for (size_t i = d->symbols.n; i-- > 0;) {
        struct symbol s = d->symbols.at[i];
        if (!s.count && token_equals(s.name, name)) return s;
        if (number < s.count && token_equals(s.name, stem)) {
            s.operand += 2 * (uint32_t)number;
            return s;
        }
    }
    return find_in_module(d, name);
}
