#include "tools/gpusim/ptx/module.h"

#include "base/mem.h"

#include <stdio.h>
#include <stdlib.h>

static void define(struct module *m, struct lexer *lx, struct definition d) {
    lex_grow(lx, &m->definitions, &m->definitions_capacity, m->n_definitions, sizeof d);
    m->definitions[m->n_definitions++] = d;
}

static void scan_function(struct module *m, struct lexer *lx, enum definition_kind kind) {
    struct definition d = {.kind = kind, .text = lx->next.text};
    if (lex_accept(lx, "(")) lex_skip_past(lx, ")");
    d.name = lex_take(lx);
    while (!token_is(lx->next, "{")) {
        if (lex_accept(lx, ";")) return; /* only a declaration */
        if (token_is(lex_take(lx), ".pragma")) lex_skip_past(lx, ";");
    }
    lex_skip_braces(lx);
    define(m, lx, d);
}

static void scan_variable(struct module *m, struct lexer *lx, enum definition_kind kind) {
    struct definition d = {.kind = kind, .text = lx->next.text};
    d.name = lex_variable(lx).name;
    lex_seek(lx, strchrnul(lx->next.text, ';'));
    lex_expect(lx, ";");
    define(m, lx, d);
}

static void scan_file(struct module *m, struct lexer *lx) {
    const int number = (int)lex_integer(lx);
    const struct token quoted = lex_take(lx);
    if (quoted.n < 2) lex_fail(lx, "expected a file name");
    lex_grow(lx, &m->files, &m->files_capacity, m->n_files, sizeof *m->files);
    m->files[m->n_files++] = (struct source_file){number, {quoted.text + 1, quoted.n - 2}};
    while (lex_accept(lx, ",")) lex_integer(lx);
}

static void scan_directive(struct module *m, struct lexer *lx) {
    if (lex_accept(lx, ".visible") || lex_accept(lx, ".weak") || lex_accept(lx, ".extern")) return;
    if (lex_accept(lx, ".entry")) {
        scan_function(m, lx, DEFINES_KERNEL);
    } else if (lex_accept(lx, ".func")) {
        scan_function(m, lx, DEFINES_FUNCTION);
    } else if (lex_accept(lx, ".global") || lex_accept(lx, ".const")) {
        scan_variable(m, lx, DEFINES_GLOBAL);
    } else if (lex_accept(lx, ".shared")) {
        scan_variable(m, lx, DEFINES_SHARED);
    } else if (lex_accept(lx, ".file")) {
        scan_file(m, lx);
    } else if (lex_accept(lx, ".section")) {
        lex_take(lx);
        lex_skip_braces(lx);
    } else if (lex_accept(lx, ".target")) {
        const struct token target = lex_take(lx);
        if (strncmp(target.text, "sm_", 3) != 0) lex_fail(lx, "expected a target such as sm_80");
        m->architecture = (int)strtol(target.text + 3, NULL, 10);
    } else if (lex_accept(lx, ".address_size")) {
        lex_expect(lx, "64");
    } else {
        lex_fail(lx, "unknown directive '%.*s'", lx->next.n, lx->next.text);
    }
}

static bool scan(struct module *m, struct lexer *lx) {
    if (setjmp(lx->escape)) return false;
    lex_seek(lx, m->text);
    lex_expect(lx, ".version");
    lex_take(lx);
    while (lx->next.n) scan_directive(m, lx);
    return true;
}

void module_destroy(struct module *m) {
    if (!m) return;
    for (size_t i = 0; i < m->n_definitions; i++)
        if (m->definitions[i].memory) heap_free(m->definitions[i].memory);
    mem_free(m->definitions);
    mem_free(m->files);
    mem_free(m->text);
    mem_free(m);
}

struct module *module_create(const char *text, int device, struct pawl_error *err) {
    struct module *m = mem_zalloc(sizeof *m, err);
    if (!m) return NULL;
    m->device = device;
    m->text = mem_string(text, err);
    struct lexer lx = {.start = m->text, .err = err};
    if (m->text && scan(m, &lx)) return m;
    module_destroy(m);
    return NULL;
}

struct definition *module_find(const struct module *m, struct token name) {
    for (size_t i = 0; i < m->n_definitions; i++)
        if (token_equals(m->definitions[i].name, name)) return &m->definitions[i];
    return NULL;
}

static struct token file_name(const struct module *m, int number) {
    for (size_t i = 0; i < m->n_files; i++)
        if (m->files[i].number == number) return m->files[i].name;
    return token_of("?");
}

void kernel_locate(const struct kernel *k, const struct instr *in, char *text, size_t n_bytes) {
    snprintf(text, n_bytes, "instruction %td", in - k->code);
    if (in->location < 0) return;
    struct place place = k->locations[in->location].at;
    size_t n = 0;
    for (int i = in->location; place.file && n < n_bytes; i--) {
        const struct token file = file_name(k->module, place.file);
        n += (size_t)snprintf(text + n, n_bytes - n, "%s%.*s:%d", n ? ", inlined at " : "", file.n,
                              file.text, place.line);

        /* The latest mention of a place says where that was inlined in its turn. */
        while (i >= 0 && memcmp(&k->locations[i].at, &place, sizeof place) != 0) i--;
        if (i < 0) break;
        place = k->locations[i].inlined_at;
    }
}
