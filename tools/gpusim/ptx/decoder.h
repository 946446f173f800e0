/* decoder.h: what the parts of kernel_create share. A failure jumps out through the lexer.
 *
 * Until slots_assign, a register operand is twice the register's number. Registers SLOT_FALSE and
 * SLOT_DISCARD stand for those slots. */
#ifndef TOOLS_GPUSIM_PTX_DECODER_H
#define TOOLS_GPUSIM_PTX_DECODER_H

#include "tools/gpusim/ptx/module.h"

#define LIST_OF(type)                                                                              \
    struct {                                                                                       \
        type *at;                                                                                  \
        size_t n, capacity;                                                                        \
    }
#define LIST_ADD(d, list, ...)                                                                     \
    (lex_grow(&(d)->lx, &(list).at, &(list).capacity, (list).n, sizeof *(list).at),                \
     (list).at[(list).n++] = __VA_ARGS__)

/* A variable, a register, or the registers name0, name1, ... of a declaration `name<count>`. */
struct symbol {
    struct token name;
    enum space space; /* SPACE_GENERIC for registers */
    uint32_t count;
    uint32_t operand; /* the first register, or the constant that holds the address */
};

struct label {
    struct token name;
    size_t instr;
};

struct decoder {
    struct lexer lx;
    struct module *module;
    struct kernel *kernel;
    const struct op_row *const *tables;

    LIST_OF(struct instr) code;
    LIST_OF(struct location) locations;
    LIST_OF(struct kernel_param) params;
    LIST_OF(uint8_t) register_types;
    LIST_OF(uint64_t) constants; /* the first is the address of dynamic shared memory */
    LIST_OF(struct symbol) symbols, shared_variables;
    LIST_OF(struct label) labels, jumps; /* in the open scopes; jumps are not yet resolved */
    uint32_t local_bytes, dynamic_alignment;
    int call_depth;
};

/* ---- symbols.c ---- */

uint32_t symbols_constant(struct decoder *d, uint64_t value);

/* Declares what follows `.reg`, or the state space of a variable. */
void symbols_declare_registers(struct decoder *d);
void symbols_declare_variable(struct decoder *d, enum space space);

/* For a numbered register, `operand` is that register's. */
struct symbol symbols_find(struct decoder *d, struct token name);

/* ---- operands.c ---- */

/* Reads operands as far as the semicolon, and writes a shape letter for each. Registers in the
 * first place count as results. */
void operands_read(struct decoder *d, struct instr *in, char shape[MAX_OPERANDS + 1]);

/* ---- opcode.c ---- */

enum { MAX_MODIFIERS = 12 };

struct opcode {
    struct token whole, name, modifiers[MAX_MODIFIERS];
    int n_modifiers;
    unsigned types; /* a bit for each modifier that is one */
};

/* Splits `word`, and sets the fields of `in` that its modifiers stand for. */
struct opcode opcode_read(struct decoder *d, struct token word, struct instr *in);

/* Completes `in` from the first row that fits. */
void opcode_bind(struct decoder *d, const struct opcode *op, const char *shape, struct instr *in);

/* ---- slots.c ---- */

/* Gives each register a slot, which registers that are never live together share. */
void slots_assign(struct decoder *d);

#endif
