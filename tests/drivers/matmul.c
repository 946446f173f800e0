/* matmul DEVICE TYPE OP OUTPUTS COLUMNS ROWS...: runs one matmul for each count of rows, so that a
 * profiler can watch it. Prints the size of the weights in a file.
 *
 * TYPE is a name in the table below. OP is store, add or swiglu, whose weights have 2 * OUTPUTS
 * rows. */
#include "kernels/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct type {
    const char *name;
    struct layout layout;
    size_t bytes_for_256; /* weights, in a file */
} types[] = {
    {"F16", {VALUES_F16, SCALING_NONE}, 512},       {"Q8_0", {VALUES_INT8, SCALING_CENTRED}, 272},
    {"Q4_0", {VALUES_INT4, SCALING_CENTRED}, 144},  {"Q4_1", {VALUES_INT4, SCALING_OFFSET}, 160},
    {"Q5_0", {VALUES_INT5, SCALING_CENTRED}, 176},  {"Q5_1", {VALUES_INT5, SCALING_OFFSET}, 192},
    {"Q4_K", {VALUES_INT4, SCALING_NESTED}, 144},   {"Q5_K", {VALUES_INT5, SCALING_NESTED}, 176},
    {"Q6_K", {VALUES_INT6, SCALING_NESTED}, 210},   {"Q2_K", {VALUES_INT2, SCALING_NESTED}, 84},
    {"IQ4_NL", {VALUES_IQ4, SCALING_CENTRED}, 144}, {"NVFP4", {VALUES_FP4, SCALING_FP8}, 144},
    {"FP8", {VALUES_FP8, SCALING_F32}, 256},
};

struct run {
    const char *op;
    struct tensor *x, *y;
    struct matrix *w;
};

static void read_zeros(const struct weight_source *source, int row, const struct weight_row *out) {
    (void)row;
    memset(out->values, 0, weight_row_bytes(source->n_cols));
}

static void forward(struct backend *be, const void *arg) {
    const struct run *r = arg;
    if (strcmp(r->op, "swiglu") == 0)
        op_swiglu(be, r->y, r->x, r->w);
    else if (strcmp(r->op, "add") == 0)
        op_matmul_add(be, r->y, r->x, r->w);
    else
        op_matmul(be, r->y, r->x, r->w, NULL);
}

static int number(const char *text) { return (int)strtol(text, NULL, 10); }

static bool run(struct backend *be, const struct type *type, char **words, struct pawl_error *err) {
    const bool swiglu = strcmp(words[0], "swiglu") == 0;
    const struct weight_source w = {type->layout, number(words[1]), number(words[2]), read_zeros,
                                    .done = NULL};
    const struct run r = {
        words[0], backend_tensor(be, w.n_cols, TENSOR_MATMUL_INPUT, err),
        backend_tensor(be, w.n_rows, swiglu ? TENSOR_MATMUL_INPUT : TENSOR_PLAIN, err),
        backend_matrix(be, (const struct weight_source *[]){&w, &w}, swiglu ? 2 : 1, err)};
    if (!r.x || !r.y || !r.w || !backend_load(be, (struct pool_shape){.page_tokens = 32}, err))
        return false;
    for (char **rows = words + 3; *rows; rows++) {
        const struct batch batch = {.n_rows = number(*rows)};
        backend_submit(be, &batch, forward, &r);
        if (!backend_wait(be, err)) return false;
    }

    printf("%zu\n", (size_t)r.w->n_rows * (size_t)w.n_cols / 256 * type->bytes_for_256);
    return true;
}

int main(int argc, char **argv) {
    size_t type = 0;
    while (argc > 6 && type < COUNT_OF(types) && strcmp(types[type].name, argv[2]) != 0) type++;
    if (argc <= 6 || type == COUNT_OF(types)) {
        fputs("usage: matmul DEVICE TYPE OP OUTPUTS COLUMNS ROWS...\n", stderr);
        return 2;
    }
    struct backend_options options = {.device = argv[1], .max_seqs = 1};
    for (int i = 6; i < argc; i++) options.max_rows = max_int(options.max_rows, number(argv[i]));
    struct pawl_error err;
    struct backend *be = backend_create(&options, &err);
    const bool ok = be && run(be, &types[type], argv + 3, &err);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    backend_destroy(be);
    return !ok;
}
