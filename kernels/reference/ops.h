/* ops.h: shared by the files of the reference back end. backend.h describes the ops. */
#ifndef KERNELS_REFERENCE_OPS_H
#define KERNELS_REFERENCE_OPS_H

#include "kernels/host.h"

#include <math.h>

struct ranked {
    float logit;
    int32_t token;
};

struct reference {
    struct host_backend host;
    float *logits, *edited; /* [V] */
    struct ranked *ranked;  /* [V] */
    float *head_state;      /* [BACKEND_MAX_HEAD^2] */
};

static inline float *reference_row(const struct tensor *t, int row) {
    return (float *)t->data + (size_t)row * (size_t)t->width;
}

static inline double reference_sigmoid(double x) { return 1 / (1 + exp(-x)); }
static inline double reference_silu(double x) { return x * reference_sigmoid(x); }
static inline double reference_softplus(double x) { return x > 30 ? x : log1p(exp(x)); }
static inline double reference_relu2(double x) { return x < 0 ? 0 : x * x; }

double reference_dot(const float *a, const float *b, int n);

/* Row `row` of the matrix, times x. */
double reference_output(const struct matrix *w, int row, const float *x);

/* RMSNorm of n values. y may be x. */
void reference_norm(float *y, const float *x, const float *gain, int n, float eps);

void reference_embed(struct backend *be, struct tensor *y, const struct matrix *table);
void reference_rmsnorm(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct vector *gain, float eps);
void reference_join(struct backend *be, struct tensor *y, const struct tensor *embedded,
                    const struct tensor *hidden, const struct join *j);
void reference_matmul(struct backend *be, struct tensor *y, const struct tensor *x,
                      const struct matrix *w, const struct vector *bias);
void reference_matmul_add(struct backend *be, struct tensor *y, const struct tensor *x,
                          const struct matrix *w);
void reference_swiglu(struct backend *be, struct tensor *y, const struct tensor *x,
                      const struct matrix *gate_up);
void reference_activate(struct backend *be, struct tensor *y, const struct tensor *x,
                        enum activation activation, float scale);
void reference_experts(struct backend *be, struct tensor *y, const struct tensor *x,
                       const struct tensor *scores, const struct tensor *shared,
                       const struct experts *e);
void reference_rope_angles(struct backend *be, struct tensor *angles,
                           const struct vector *frequency);
void reference_rope_and_cache(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                              const struct attention *a);
void reference_attention(struct backend *be, struct tensor *y, const struct tensor *qkv,
                         const struct attention *a);
void reference_conv(struct backend *be, struct tensor *y, const struct tensor *x,
                    const struct conv *c);
void reference_delta_net(struct backend *be, struct tensor *y, const struct tensor *qkv,
                         const struct tensor *gates, const struct delta_net *d);
void reference_mamba(struct backend *be, struct tensor *y, const struct tensor *vbc,
                     const struct tensor *gates, const struct mamba *m);
void reference_sample(struct backend *be, const struct tensor *x, const struct matrix *head);
void reference_copy_weights(struct backend *be, const struct segment *to,
                            const struct segment *from, int n_cols);

#endif
