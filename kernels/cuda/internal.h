/* internal.h: the CUDA back end's state, and what its files offer each other. */
#ifndef KERNELS_CUDA_INTERNAL_H
#define KERNELS_CUDA_INTERNAL_H

#include "kernels/cuda/cublas.h"
#include "kernels/cuda/modules.h"
#include "kernels/cuda/plan.h"

enum {
    MAX_GRAPHS = 128,       /* of each of the two kinds */
    PINNED_EDITS = 1 << 16, /* a step with more takes a second upload */
};

/* All that a step's launches depend on. The counts are padded. */
struct step_shape {
    int n_rows, n_seqs, n_samples;
    int heads_per_kv; /* which follows from the model */
    bool has_spread, has_wide, has_walked;
};

/* What a pass has to do with other ranks. */
struct traffic {
    bool joins_shards;
    size_t n_sent_bytes;
    struct tensor *received;   /* from the previous stage, before all else; or NULL */
    const struct tensor *sent; /* to the next one, after all else */
};

struct graph {
    forward_fn *forward;
    const void *model;
    struct step_shape shape;
    CUgraphExec ready; /* NULL in an empty place */
    uint64_t last_step;
    bool attends;
    struct traffic traffic; /* what is received and sent is not in the graph */
};

/* A routing's data. The last two have a row for each pick. */
struct routed {
    struct picks picks;
    unsigned *arrivals;
    struct halves inside;
    struct floats outputs; /* and before them, the sums that `inside` is made from */
};

struct cuda {
    struct backend be;
    struct backend_ops ops;
    struct gpu gpu;
    struct modules modules;
    struct cublasContext *cublas; /* with fast_prefill */
    struct pool_view pool;

    /* Scratch on the device */
    struct floats spare; /* for a result that an op's second kernel reads */
    float *partials, *slots;
    unsigned *tile_arrivals, *slot_arrivals;
    uint16_t *expanded; /* weights as plain F16, for cuBLAS */
    size_t expanded_bytes;
    void *chunk_keys, *chunk_heads; /* see delta_args */
    struct floats logits;           /* this and the next two have room for be.slice_samples */
    float *unedited;
    struct candidate *candidates;
    float *gathered; /* all the shards' parts */

    /* The step, and its results. Each has a pinned twin on the host. */
    struct step_view *step;
    struct sample_result *results, *host_results;
    uint64_t *waited_ns, *host_waited_ns; /* for other stages, in all steps so far */
    char *host_step;
    size_t host_step_bytes;

    struct plan_limits limits; /* for the most heads to a KV head */
    struct plan plan;
    struct chunk_plan chunk_plan; /* empty unless the step uses cuBLAS */
    struct step_shape shape;
    bool uses_cublas;       /* in this step */
    struct traffic traffic; /* likewise */
    bool is_recording, has_attended;
    uint64_t counted_ns;                 /* of waited_ns, which the link's total has */
    struct graph graphs[2 * MAX_GRAPHS]; /* those that join shards have the second half */
    uint64_t n_steps;

    CUevent *marks;
    size_t n_marks, mark_capacity;
};

static inline struct cuda *cuda_of(struct backend *be) { return (struct cuda *)be; }
static inline int cuda_sms(const struct cuda *c) { return c->gpu.about->n_sms; }

static inline void cuda_launch(struct cuda *c, enum kernel kernel, struct launch how,
                               const void *args) {
    modules_launch(&c->modules, &c->gpu, kernel, how, args);
}

/* A row of floats is a whole number of 32-byte sectors. */
static inline int float_stride(int width) { return round_up(width, 8); }

static inline struct floats floats_of(const struct tensor *t) {
    return (struct floats){t->data, float_stride(t->width)};
}

static inline struct halves halves_of(const struct tensor *t) {
    return (struct halves){t->data, round_up(t->width, STEP_COLS)};
}

static inline int cuda_max_chunks(const struct cuda *c) {
    const int max_rows = c->be.options.max_rows;
    return c->cublas && max_rows >= BACKEND_FAST_PREFILL_ROWS ? plan_max_chunks(max_rows) : 0;
}

/* The size of the attention kernels that serve heads of this size. */
static inline int attention_size(int head_size) {
    return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256;
}

/* memory.c */
struct backend_memory cuda_measure(struct backend *be);
bool cuda_load(struct backend *be, struct pawl_error *err);

/* weights.c */
size_t cuda_weight_bytes(const struct backend *be);
void cuda_load_weights(struct cuda *c);

/* step.c */
size_t cuda_step_bytes(const struct cuda *c, size_t n_edits);
void cuda_submit(struct backend *be, forward_fn *forward, const void *model);
bool cuda_wait(struct backend *be, struct pawl_error *err);

/* matmul.c */
size_t cuda_partial_bytes(const struct cuda *c);
size_t cuda_tile_arrival_bytes(const struct cuda *c);
bool cuda_fuses_swiglu(const struct matrix *gate_up);
void cuda_add_matmul_ops(struct backend_ops *ops);

/* c->logits = head x, for n_samples samples from first_sample on. */
void cuda_logits(struct cuda *c, const struct tensor *x, const struct matrix *head,
                 int first_sample, int n_samples);

/* The product of each band of a.picks with its expert in `w`. */
void cuda_routed_matmul(struct cuda *c, struct matmul_args a, const struct matrix *w,
                        int band_rows);

/* experts.c */
enum { LEAST_BAND_ROWS = 16 };
int cuda_most_bands(const struct picks *p, int n_rows, int band_rows);
void cuda_add_expert_ops(struct backend_ops *ops);

/* ranks.c. The first completes c->logits on the rank that picks from them, and returns whether
 * that is this one. */
bool cuda_gather_logits(struct cuda *c, const struct matrix *head, int first_sample, int n_samples);
void cuda_add_rank_ops(struct backend_ops *ops);
void cuda_receive(struct backend *be, struct tensor *y);
void cuda_send(struct backend *be, const struct tensor *x);

/* marks.c */
void cuda_add_mark_ops(struct backend_ops *ops);
void cuda_free_marks(struct cuda *c);

/* ops.c and copies.c */
void cuda_gate(struct cuda *c, struct gate_args a); /* which fills in the step */
void cuda_add_ops(struct backend_ops *ops);
void cuda_add_copy_ops(struct backend_ops *ops);

#endif
