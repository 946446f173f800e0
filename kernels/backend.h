/* backend.h: all that the runtime knows about a device.
 *
 * A back end's life has three phases:
 *   1. Declare. backend_tensor, _vector, _matrix and their like only take notes.
 *   2. Load. backend_measure says what the notes add up to, and backend_load allocates and fills
 *      it, together with the pool. Nothing is allocated after that.
 *   3. Run. backend_submit starts a step and calls the model's forward function, which calls ops.
 *
 * Every op keeps one rule: the bits of a row's result depend on the shapes and on the row's own
 * sequence and position, never on the other rows, the chunking or the number of threads.
 *
 * Several back ends, in a process each, can run one model as its ranks. Neighbouring ranks form a
 * stage, and are its shards: they share out the weights of its layers. The stage of rank 0 has the
 * last layers, and rank 0 alone picks tokens.
 *
 * Threads: one at a time. */
#ifndef KERNELS_BACKEND_H
#define KERNELS_BACKEND_H

#include "base/arena.h"
#include "kernels/batch.h"
#include "kernels/kv_type.h"
#include "kernels/layout.h"
#include "kernels/link.h"
#include "kernels/parameters.h"
#include "kernels/variants.h"

enum {
    BACKEND_WIDTH_STEP = 32, /* divides matmul inputs' widths, head sizes and page sizes */
    BACKEND_MAX_TAPS = 4,
    BACKEND_MAX_SEGMENTS = 4,
    BACKEND_MAMBA_HEAD_STEP = 16,
    BACKEND_FAST_PREFILL_ROWS = 512, /* fewer do not repay expanding the weights for cuBLAS */
};

/* ---- What a model declares. Above the seam these are only handles. ---- */

/* Activations: one row of floats for each row of the step. A matmul's input is marked as such, so
 * that the op that writes it can store it in the form that the weights call for. Only matmuls may
 * read it, and embed, matmul, matmul_add and the RoPE ops cannot write it. */
enum tensor_use { TENSOR_PLAIN, TENSOR_MATMUL_INPUT };

struct tensor {
    int width;
    enum tensor_use use;
    void *data;
    struct tensor *next;
};

/* Constant floats, such as a norm's gain. */
struct vector {
    int n_values;
    float *values; /* the model fills these in before backend_load */
    void *data;    /* a device's copy */
    struct vector *next;
};

/* Weights [n_rows, n_cols]: one matrix, or several stacked so that they share one pass.
 *
 * Shards share out the rows of an embedding or an output head. Those keep their numbers, so each
 * shard's segments have gaps between them. */
struct matrix {
    int n_rows, n_cols, n_segments;
    struct segment {
        const struct weight_source *source; /* borrowed until backend_load returns */
        struct layout layout;
        int first_row, n_rows;
        void *data;
        int n_before, n_whole_rows; /* if it is a share: the rows before it, and of all shares */
    } segments[BACKEND_MAX_SEGMENTS];
    struct choices choices; /* may change between steps that do not replay */
    int n_experts, n_used;  /* if not 0: each segment is a stack of experts, and a row uses some */
    struct matrix *next;
};

/* "2048+512+512x1024", or "8of256:512+512x2048" for experts, and "q4_k+q6_k" or, if all are alike,
 * "q4_k". Tuning tables store these. */
struct matrix_name {
    char shape[64], layouts[32];
};

struct matrix_name matrix_name(const struct matrix *m);
bool matrix_same_shape(const struct matrix *a, const struct matrix *b); /* and layouts */

static inline bool matrix_is_shared(const struct matrix *m) { return m->segments[0].n_whole_rows; }

/* The rows of a shared matrix that are a shard's share of this segment. */
static inline struct stretch segment_outputs(const struct segment *s, int shard, int n_shards) {
    const struct stretch share = stretch_share(s->n_whole_rows, shard, n_shards);
    return (struct stretch){s->first_row - s->n_before + share.first, share.n};
}

/* At the layouts' own sizes. */
size_t matrix_bytes(const struct matrix *m);

/* The share of the weights that a row multiplies by, and that a step of n_rows is expected to read
 * if its rows choose their experts at random. Both are 1 without experts. */
double matrix_share_used(const struct matrix *m);
double matrix_share_read(const struct matrix *m, double n_rows);

/* ---- The seam ---- */

struct backend;

struct backend_options {
    const char *device; /* "auto" or NULL, "cuda", "cuda:1", "cpu", "cpu:avx2", "reference" */
    int n_threads;      /* 0 for the usable cores */
    int max_rows;       /* in a step; also the most samples, and the most stores */
    enum kv_type kv_type;
    int max_seqs;      /* in a step; 0 for max_rows */
    bool replay;       /* a forward function may be recorded once: it always calls the same ops
                        * for one model, and never write or read */
    bool fast_prefill; /* long steps may break the rule above */

    int rank, n_shards; /* 0 shards count as 1 */
    struct link *link;  /* borrowed, and of the device's kind; NULL for one rank, or if none runs */
};

struct backend_memory {
    size_t weight_bytes, scratch_bytes;
};

/* Over the attention shapes that were declared. All zero if there is none. */
struct attention_bounds {
    int first_heads_per_kv;
    int most_heads_per_kv, most_heads, largest_head;
};

/* Likewise for Gated DeltaNet. */
struct delta_net_bounds {
    int most_heads, most_key_items; /* the latter in all of a row's keys */
};

typedef void forward_fn(struct backend *be, const void *model);

/* Outputs come first. T is the step's rows. Ops return nothing: backend_wait reports a failure,
 * and goes on reporting it for every later step. */
struct backend_ops {
    void (*destroy)(struct backend *be);
    struct backend_memory (*measure)(struct backend *be);
    bool (*load)(struct backend *be, struct pawl_error *err);
    void (*submit)(struct backend *be, forward_fn *forward, const void *model);
    bool (*wait)(struct backend *be, struct pawl_error *err);

    /* The variants of every product with a matrix, from index 0 until NULL. NULL if there is only
     * one way. */
    const struct variant *(*matmul_variant)(const struct backend *be, int index);

    /* The device's own clock; both NULL where an op's work is done when its call returns. Within a
     * step that does not replay, or on either side of any submit, `mark` notes the moment at which
     * the device gets that far. After the step's wait, marked_ms gives the time between two of its
     * marks. Number them from 0. */
    void (*mark)(struct backend *be, int index);
    double (*marked_ms)(struct backend *be, int from, int to);

    /* Copy a tensor's [T, width] from and to the host. For tests and probes, within a step. */
    void (*write)(struct backend *be, struct tensor *y, const float *values);
    void (*read)(struct backend *be, float *values, const struct tensor *x);

    /* Copy n_bytes at `offset` in the pool from and to the host, between steps. A read returns
     * false if the device has failed. */
    void (*write_pool)(struct backend *be, size_t offset, const void *bytes, size_t n_bytes);
    bool (*read_pool)(struct backend *be, void *bytes, size_t offset, size_t n_bytes);

    /* Between steps: block to[i] of the pool becomes a copy of block from[i]. */
    void (*copy_blocks)(struct backend *be, const int32_t *to, const int32_t *from, int n_blocks);

    /* y = the table's row for each token, in y's first columns. The table has one segment. A row
     * whose token is in another shard's share is left as it is. */
    void (*embed)(struct backend *be, struct tensor *y, const struct matrix *table);

    /* y = gain * x / sqrt(mean(x^2) + eps) */
    void (*rmsnorm)(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct vector *gain, float eps);

    /* y = rmsnorm(embedded), then rmsnorm(rmsnorm(hidden)), side by side. A row reads the row of
     * `hidden` that the batch's sources name, as an earlier step left it. */
    void (*join)(struct backend *be, struct tensor *y, const struct tensor *embedded,
                 const struct tensor *hidden, const struct join *j);

    /* y = W x + bias, in y's first columns. The bias may be NULL. */
    void (*matmul)(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *w, const struct vector *bias);

    /* y += W x */
    void (*matmul_add)(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct matrix *w);

    /* y = silu(Wgate x) * Wup x, where `gate_up` has those two segments. */
    void (*swiglu)(struct backend *be, struct tensor *y, const struct tensor *x,
                   const struct matrix *gate_up);

    /* y = scale * activation(x). A plain y may be x. */
    void (*activate)(struct backend *be, struct tensor *y, const struct tensor *x,
                     enum activation activation, float scale);

    /* y += the weighted sum, in the order of choice, of the experts that `scores` chooses for each
     * row of x. A y that is a matmul's input is set to that instead, and may be x. Unless NULL,
     * `shared` is added last, times the sigmoid of one further score. */
    void (*experts)(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct tensor *scores, const struct tensor *shared,
                    const struct experts *e);

    /* angles = cos(position * frequency) for each frequency, then the sines. */
    void (*rope_angles)(struct backend *be, struct tensor *angles, const struct vector *frequency);

    /* Norms and rotates queries, in place, and keys. Writes keys and values to their pages. */
    void (*rope_and_cache)(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                           const struct attention *a);

    /* y = softmax(scale * q K^T) V, times sigmoid(gate), over cached K and V only. */
    void (*attention)(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct attention *a);

    /* The recurrent ops, as described at struct batch_seq. */
    void (*conv)(struct backend *be, struct tensor *y, const struct tensor *x,
                 const struct conv *c);
    void (*delta_net)(struct backend *be, struct tensor *y, const struct tensor *qkv,
                      const struct tensor *gates, const struct delta_net *d);
    void (*mamba)(struct backend *be, struct tensor *y, const struct tensor *vbc,
                  const struct tensor *gates, const struct mamba *m);

    /* Computes logits = head x for the sampled rows alone, and fills in the batch's results. The
     * shares of a shared head's logits go to rank 0, and the other ranks have no results. */
    void (*sample)(struct backend *be, const struct tensor *x, const struct matrix *head);

    /* For each row of the step in turn: row `position` of `to` becomes row `token` of `from`. The
     * two have the same layout and width. If they are shares, the numbers count the rows before
     * them too, and a row that lies outside either is skipped. */
    void (*copy_weights)(struct backend *be, const struct segment *to, const struct segment *from,
                         int n_cols);

    /* y += the `part` of each shard of the stage, one after the other in the order of their ranks,
     * so that all get the same bits at any number of rows. `part` is left as zeros. */
    void (*reduce)(struct backend *be, struct tensor *y, struct tensor *part, struct reduction how);

    /* A plain tensor goes to the same shard of the next stage, which receives it. `send` is the
     * last op of its pass, and `receive` the first. */
    void (*send)(struct backend *be, const struct tensor *x);
    void (*receive)(struct backend *be, struct tensor *y);

    /* The rows of y from the batch's first_row on become those of x. Both are plain. */
    void (*keep)(struct backend *be, struct tensor *y, const struct tensor *x);
};

/* The first member of each back end's own struct. */
struct backend {
    const struct backend_ops *ops;
    const char *name, *detail;      /* these strings last as long as the process */
    const char *gpu_name;           /* likewise; NULL on the host */
    const char *reason;             /* why "auto" took this device; NULL if it was named */
    struct backend_options options; /* with n_threads filled in */
    bool has_own_memory;            /* which the host does not need a share of */
    bool is_simulated;              /* by its own account, so its times mean nothing */
    size_t free_bytes;              /* that it could fill when it was created */
    int slice_samples;              /* that share a reading of the head, once loaded; 0 for all */
    int rows_per_reading;           /* about so many take as long to multiply as weights to read */

    struct arena declared;
    struct tensor *tensors;
    struct vector *vectors;
    struct matrix *matrices;
    struct routing *routings;
    struct tensor *part; /* the one tensor that `reduce` takes, if any; it starts as zeros */
    struct attention_bounds attention;
    struct delta_net_bounds delta_net;
    struct pool_shape pool;

    const struct batch *batch; /* from submit to wait */
    double sampling_ms;        /* the last step's time in picking tokens from logits */
};

static inline int backend_shard(const struct backend *be) {
    return be->options.rank % be->options.n_shards;
}

/* The same shard in the stages that have the next layers, and the previous ones. */
static inline int backend_next_rank(const struct backend *be) {
    return be->options.rank - be->options.n_shards;
}

static inline int backend_previous_rank(const struct backend *be) {
    return be->options.rank + be->options.n_shards;
}

/* The device that "auto" stands for on this machine, and why. */
const char *backend_auto_device(const char **reason);

struct backend *backend_create(const struct backend_options *options, struct pawl_error *err);
void backend_destroy(struct backend *be);

/* The back end owns what these return. */
struct tensor *backend_tensor(struct backend *be, int width, enum tensor_use use,
                              struct pawl_error *err);
struct vector *backend_vector(struct backend *be, int n_values, struct pawl_error *err);
struct matrix *backend_matrix(struct backend *be, const struct weight_source *const sources[],
                              int n_sources, struct pawl_error *err);
struct routing *backend_routing(struct backend *be, struct routing shape, struct pawl_error *err);

/* Declares the number and size of the heads that all the attention ops of some steps will have. */
void backend_attention(struct backend *be, const struct attention *shape);

/* Declares the number and size of a delta_net op's heads. Only fast_prefill needs it. */
void backend_delta_net(struct backend *be, const struct delta_net *shape);

/* Forgets what was declared since `before`, a copy of *be, was taken. */
void backend_retract(struct backend *be, const struct backend *before);

/* Each forgets one thing, and accepts NULL and what is forgotten already. */
void backend_forget_matrix(struct backend *be, const struct matrix *m);
void backend_forget_vector(struct backend *be, const struct vector *v);

/* An output head is among the matrices, so no vocabulary is larger than this. */
int backend_most_outputs(const struct backend *be);

struct backend_memory backend_measure(struct backend *be);
bool backend_load(struct backend *be, struct pool_shape pool, struct pawl_error *err);

/* Borrows the batch until backend_wait, after which its results are ready. */
void backend_submit(struct backend *be, const struct batch *batch, forward_fn *forward,
                    const void *model);
bool backend_wait(struct backend *be, struct pawl_error *err);

/* How a forward pass calls the table. */
#define op_write(be, ...) (be)->ops->write(be, __VA_ARGS__)
#define op_read(be, ...) (be)->ops->read(be, __VA_ARGS__)
#define op_embed(be, ...) (be)->ops->embed(be, __VA_ARGS__)
#define op_rmsnorm(be, ...) (be)->ops->rmsnorm(be, __VA_ARGS__)
#define op_join(be, ...) (be)->ops->join(be, __VA_ARGS__)
#define op_matmul(be, ...) (be)->ops->matmul(be, __VA_ARGS__)
#define op_matmul_add(be, ...) (be)->ops->matmul_add(be, __VA_ARGS__)
#define op_swiglu(be, ...) (be)->ops->swiglu(be, __VA_ARGS__)
#define op_activate(be, ...) (be)->ops->activate(be, __VA_ARGS__)
#define op_experts(be, ...) (be)->ops->experts(be, __VA_ARGS__)
#define op_rope_angles(be, ...) (be)->ops->rope_angles(be, __VA_ARGS__)
#define op_rope_and_cache(be, ...) (be)->ops->rope_and_cache(be, __VA_ARGS__)
#define op_attention(be, ...) (be)->ops->attention(be, __VA_ARGS__)
#define op_conv(be, ...) (be)->ops->conv(be, __VA_ARGS__)
#define op_delta_net(be, ...) (be)->ops->delta_net(be, __VA_ARGS__)
#define op_mamba(be, ...) (be)->ops->mamba(be, __VA_ARGS__)
#define op_sample(be, ...) (be)->ops->sample(be, __VA_ARGS__)
#define op_copy_weights(be, ...) (be)->ops->copy_weights(be, __VA_ARGS__)
#define op_reduce(be, ...) (be)->ops->reduce(be, __VA_ARGS__)
#define op_send(be, ...) (be)->ops->send(be, __VA_ARGS__)
#define op_receive(be, ...) (be)->ops->receive(be, __VA_ARGS__)
#define op_keep(be, ...) (be)->ops->keep(be, __VA_ARGS__)

#endif
