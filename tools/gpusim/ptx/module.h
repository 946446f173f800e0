/* module.h: a PTX module. Loading only indexes its names; a kernel is decoded when it is needed.
 *
 * Threads: one at a time. */
#ifndef TOOLS_GPUSIM_PTX_MODULE_H
#define TOOLS_GPUSIM_PTX_MODULE_H

#include "tools/gpusim/heap.h"
#include "tools/gpusim/ptx/lex.h"

enum definition_kind { DEFINES_KERNEL, DEFINES_FUNCTION, DEFINES_GLOBAL, DEFINES_SHARED };

struct definition {
    enum definition_kind kind;
    struct token name;
    const char *text;          /* from after .entry, .func or the state space */
    struct allocation *memory; /* a global's, once a kernel names it */
};

struct source_file {
    int number;
    struct token name;
};

struct module {
    char *text;
    int device;
    int architecture; /* 80 for sm_80 */
    struct definition *definitions;
    struct source_file *files;
    size_t n_definitions, n_files, definitions_capacity, files_capacity;
};

/* Copies `text`. The module's variables go into the memory of `device`. */
struct module *module_create(const char *text, int device, struct pawl_error *err);
void module_destroy(struct module *m);

struct definition *module_find(const struct module *m, struct token name);

/* Decodes a kernel with the rows of `tables`, a list that ends in NULL. The first row that fits an
 * instruction is taken. The kernel borrows the module. */
struct kernel *kernel_create(struct module *m, const struct definition *entry,
                             const struct op_row *const tables[], struct pawl_error *err);
void kernel_destroy(struct kernel *k);

/* Writes "FILE:LINE", and after it the places where that was inlined. */
void kernel_locate(const struct kernel *k, const struct instr *in, char *text, size_t n_bytes);

#endif
