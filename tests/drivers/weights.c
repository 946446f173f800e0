/* weights MODEL                              lists the tensors: name, type, bytes, dimensions
 * weights MODEL TENSOR ROWS COLS QUANT [HEAD]  writes a matrix as raw floats, and its bits per
 *                                            weight on stderr. ROWS may be MATRICESxROWS. */
#include "loader/weights.h"
#include "base/mem.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int number(const char *text) { return (int)strtol(text, NULL, 10); }

static void list(const struct checkpoint *c) {
    for (const struct checkpoint_tensor *t = c->tensors; t < c->tensors + c->n_tensors; t++) {
        printf("%s\t%s\t%zu", t->name, t->type_name, t->n_bytes);
        for (int i = 0; i < t->n_dims; i++) printf("\t%" PRId64, t->dims[i]);
        putchar('\n');
    }
}

static bool dump(const struct checkpoint *c, char **args, struct pawl_error *err) {
    const char *times = strchr(args[1], 'x');
    const int n_matrices = times ? number(args[1]) : 1;
    const int n_each = number(times ? times + 1 : args[1]), n_cols = number(args[2]);
    const enum weights_quant quant = strcmp(args[3], "q4_k") == 0   ? QUANT_Q4_K
                                     : strcmp(args[3], "q8_0") == 0 ? QUANT_Q8_0
                                                                    : QUANT_AS_STORED;
    struct weights_matrix m;
    if (!weights_stack(&m, c, args[0], n_matrices, n_each, n_cols, quant, err)) return false;
    const int n_rows = m.source.n_rows;
    if (args[4]) m.interleaved_head_rows = number(args[4]);
    void *memory = mem_alloc(weight_row_bytes(n_cols), err);
    if (!memory) return false;
    const struct weight_row row = weight_row_at(memory, n_cols);
    for (int r = 0; r < n_rows; r++) {
        m.source.read(&m.source, r, &row);
        weight_row_to_floats(row.work, &row, m.source.layout, n_cols);
        fwrite(row.work, sizeof *row.work, (size_t)n_cols, stdout);
    }
    m.source.done(&m.source, 0, n_rows);
    fprintf(stderr, "%d\n", layout_bits(m.source.layout));
    mem_free(memory);
    return true;
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 6 && argc != 7) return 2;
    struct pawl_error err;
    struct checkpoint *c = checkpoint_open(argv[1], &err);
    if (c && argc == 2) list(c);
    const bool ok = c && (argc == 2 || dump(c, argv + 2, &err));
    checkpoint_close(c);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    return !ok;
}
