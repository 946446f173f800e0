/* cases.h: the distinct calls of ops that a model makes, each with a batch to make it on.
 *
 * A case is a plain value: it holds shapes, and points into no model. Threads: any. */
#ifndef BENCH_KERNELS_CASES_H
#define BENCH_KERNELS_CASES_H

#include "kernels/backend.h"

struct setup;

enum case_op {
    CASE_EMBED,
    CASE_RMSNORM,
    CASE_JOIN,
    CASE_MATMUL,
    CASE_MATMUL_ADD,
    CASE_SWIGLU,
    CASE_ACTIVATE,
    CASE_EXPERTS,
    CASE_ROPE_ANGLES,
    CASE_ROPE_AND_CACHE,
    CASE_ATTENTION,
    CASE_CONV,
    CASE_DELTA_NET,
    CASE_MAMBA,
    CASE_SAMPLE,
    CASE_N_OPS
};

/* A sequence with one row decodes. With up to this many it verifies, and with more it prefills. */
enum { CASE_MOST_VERIFIED = 16 };

struct case_batch {
    int n_seqs, n_rows; /* rows of each sequence */
    int depth;          /* tokens that each has behind it */
};

struct kernel_case {
    enum case_op op;
    int n_calls; /* in one pass of the model and one of its drafter */

    int width;            /* of a norm, an activation or the angles */
    struct matrix matrix; /* for the ops that take one: only its counts and layouts are set */
    struct matrix down;   /* likewise; the experts' second one */
    bool has_bias;
    enum activation activation;
    struct attention attention; /* in these four, vectors and places in the pool are not set */
    bool has_head_norms;
    struct conv conv;
    struct delta_net delta_net;
    struct mamba mamba;
    int page_tokens;

    /* A back end stores a matmul's input to suit all the model's weights of that width. These have
     * a case_layout_bit for each such layout: for the op's input, and for its output. */
    uint32_t input_readers, output_readers;

    struct case_batch batch;
};

static inline uint32_t case_layout_bit(struct layout l) { return 1U << layout_number(l); }
static inline int case_rows(const struct kernel_case *c) {
    return c->batch.n_seqs * c->batch.n_rows;
}

/* Whether the op is one product with all of c->matrix, and so has variants. */
static inline bool case_multiplies(const struct kernel_case *c) {
    return c->matrix.n_segments > 0 && c->op != CASE_EMBED && c->op != CASE_EXPERTS;
}

static inline bool case_adds(const struct kernel_case *c) {
    return c->op == CASE_MATMUL_ADD || c->op == CASE_EXPERTS;
}

static inline bool case_has_pages(const struct kernel_case *c) {
    return c->op == CASE_ROPE_AND_CACHE || c->op == CASE_ATTENTION;
}
static inline bool case_has_state(const struct kernel_case *c) {
    return c->op == CASE_CONV || c->op == CASE_DELTA_NET || c->op == CASE_MAMBA;
}
static inline bool case_uses_pool(const struct kernel_case *c) {
    return case_has_pages(c) || case_has_state(c);
}

/* A sequence that verifies logs all its rows but the first, and folds in half of the last step's.
 */
static inline int case_logged_rows(struct case_batch b) {
    return b.n_rows <= CASE_MOST_VERIFIED ? b.n_rows - 1 : 0;
}
static inline int case_folded_rows(struct case_batch b) { return (case_logged_rows(b) + 1) / 2; }

/* A zeroed struct is an empty one. */
struct case_list {
    struct kernel_case *items;
    size_t n_items, capacity;
};

/* One case for each distinct shape in the model and its drafter, in the order of enum case_op, each
 * with a batch of one row. The setup needs no more than setup_declare. */
bool cases_of_model(struct case_list *out, const struct setup *s, struct pawl_error *err);

/* The list's case of the same shape and batch, or NULL. */
struct kernel_case *cases_find(const struct case_list *list, const struct kernel_case *c);

/* Appends the case, unless the list has it already. */
bool cases_add(struct case_list *list, const struct kernel_case *c, struct pawl_error *err);
void cases_free(struct case_list *list);

/* The case that a step on `batch` comes to. What the op cannot tell apart is left out: only
 * attention has a depth, a matmul's rows are those of one sequence, and `sample` has just one row
 * for each sequence that prefills. So {n, 1} gives n rows for every op. */
struct kernel_case case_on(const struct kernel_case *shape, struct case_batch batch);

/* Whether two cases differ at most in their batches and n_calls. */
bool case_same_shape(const struct kernel_case *a, const struct kernel_case *b);

/* ---- Names. Use case_shape(c).text within one expression. ---- */

struct case_text {
    char text[160];
};

const char *case_op_name(enum case_op op);                     /* as in struct backend_ops */
struct case_text case_shape(const struct kernel_case *c);      /* "2048+512+512x1024", "8/2x256" */
struct case_text case_layouts(const struct kernel_case *c);    /* "q4_k+q6_k"; "" with no matrix */
struct case_text case_batch_name(const struct kernel_case *c); /* "4", "8x1", "1x512@4096" */
struct case_text case_name(const struct kernel_case *c);       /* all of these, for messages */

#endif
