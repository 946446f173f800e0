/* mount.h: one case on one back end, with random weights, inputs, caches and states.
 *
 * What differs from layer to layer in a model (weights, pages, states) is held in several copies,
 * and a call names the one that it uses. The data follows from the case alone, so it is the same in
 * all copies and on all back ends. Threads: one at a time. */
#ifndef BENCH_KERNELS_MOUNT_H
#define BENCH_KERNELS_MOUNT_H

#include "bench/kernels/cases.h"

enum { MOUNT_FILL_ROWS = 256 }; /* a back end fills its pages so many rows at a time */

/* Some of a matrix's rows, in order, by their numbers in the whole. Or some of its experts. */
struct mount_outputs {
    int *rows;
    int n_in_segment[BACKEND_MAX_SEGMENTS];
    int *experts, n_experts;
};

struct mount {
    struct backend *be;
    struct kernel_case c; /* with the matrix as it is mounted */
    int n_copies;

    /* The input, the output, and a second input: hidden states, angles, gates or scores. Any may be
     * NULL.
     */
    struct tensor *x, *y, *other;
    struct tensor *filler;   /* keys and values on their way into the pages, or Mamba's own */
    struct vector *gains[4]; /* and whatever other constants the op takes */
    struct vector *frequency, *bias;
    struct routing *routing;
    int n_scores; /* the first so many copies have them all */
    struct mount_copy {
        struct matrix *matrix;
        struct vector *taps;
        struct matrix *down;
        struct tensor *scores; /* which differ, so that the calls choose different experts */
    } * copies;

    size_t copy_bytes, log_row_bytes; /* a block of the pool is n_copies of the former */
    int position, seq_blocks;         /* of each sequence */

    struct batch batch;
    int32_t *tokens, *positions, *sources, *blocks;
    struct batch_seq *seqs;
    struct batch_sample *samples;
    struct arena memory;
};

/* Takes over `be`, which holds nothing yet, and loads it with copies that add up to rotate_bytes.
 * `outputs`, unless NULL, cuts the matrix down. Close the mount after a failure too. */
bool mount_open(struct mount *m, struct backend *be, const struct kernel_case *c,
                size_t rotate_bytes, const struct mount_outputs *outputs, struct pawl_error *err);
void mount_close(struct mount *m);

/* ---- Steps, in steps.c ---- */

/* Fills the pages, once after mount_open. */
bool mount_fill_pages(struct mount *m, struct pawl_error *err);

/* Puts the states and the inputs as they were at first, and sets the case's batch. */
bool mount_reset(struct mount *m, struct pawl_error *err);

/* Sets a batch that is no larger than the case's, at `position`, and writes inputs for it. */
bool mount_set_batch(struct mount *m, struct case_batch batch, int position,
                     struct pawl_error *err);

/* A batch of few rows that logs and folds as many as the case's does. */
struct case_batch mount_short_batch(const struct mount *m);

/* Cuts the batch down to these of its rows, each as a sequence of its own. */
void mount_keep_rows(struct mount *m, const int *rows, int n_rows);

/* For embed: other tokens, so that the next step looks up other rows. */
void mount_draw_tokens(struct mount *m, uint64_t seed);

/* The batch's rows of a tensor, in a step of their own. */
bool mount_write(struct mount *m, struct tensor *t, const float *values, struct pawl_error *err);
bool mount_read(struct mount *m, float *values, const struct tensor *t, struct pawl_error *err);

/* A step's work: calls that go round the copies. A case with pages may call either of their ops. */
struct mount_calls {
    const struct mount *mount;
    enum case_op op;
    struct choices choices;
    int first_copy, n_calls;
};

forward_fn mount_forward; /* of a struct mount_calls */
bool mount_run(const struct mount_calls *calls, struct pawl_error *err);

#endif
