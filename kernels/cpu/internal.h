/* internal.h: the CPU back end's data, shared by its plain files and its SIMD kernels. */
#ifndef KERNELS_CPU_INTERNAL_H
#define KERNELS_CPU_INTERNAL_H

#include "base/util.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/threads.h"
#include "kernels/host.h"

enum {
    BAND_ROWS = 64,                   /* input rows that a matmul takes through a panel at once */
    SAMPLE_ROWS = 32,                 /* rows whose logits are held at once */
    KERNEL_SCRATCH_BYTES = 512 << 10, /* the least that each thread has */
    SHARED_SCRATCH_BYTES = 8 << 20,
};

/* 32 activations, rounded to value = scale * q. The sums save a matmul from recomputing them. */
struct int8_block {
    int8_t q[LAYOUT_BLOCK];
    float scale;
    float sum;          /* scale * sum(q), which a weight's offset multiplies */
    int32_t centre8;    /* -128 * sum(q), which centres unsigned INT8 weights */
    int32_t centre6[2]; /* -32 * sum(q) over each half, which centres INT6 weights */
    float paired;       /* for panel_paired.c: its origin - centre8 + q0 q1 + q2 q3 + ... */
};

struct float_block {
    float x[LAYOUT_BLOCK];
};

/* A matmul's input, in the forms that the weights of its width call for; the other is NULL.
 * Blocks are ordered by band of rows, then by column, then by row: the order a matmul reads in. */
struct input {
    int n_blocks; /* in a row */
    struct int8_block *int8;
    struct float_block *floats;
};

/* Of a block, while the input has n_rows. */
static inline size_t input_index(const struct input *x, int n_rows, int row, int block) {
    const int band_start = row / BAND_ROWS * BAND_ROWS;
    const int n_in_band = min_int(BAND_ROWS, n_rows - band_start);
    return (size_t)band_start * (size_t)x->n_blocks +
           (size_t)(block * n_in_band + row - band_start);
}

/* How much of a matmul is one task. It takes each of its panels through all its bands in turn. */
struct blocking {
    int n_bands, n_panels;
};

/* Up to BAND_ROWS picks of one expert: order[first] and those that follow it. */
struct expert_band {
    int32_t expert, first, n_rows;
};

static inline int most_expert_bands(const struct routing *r, int n_rows) {
    return r->n_experts + n_rows * r->n_used / BAND_ROWS;
}

/* A routing's data. Row t's picks are numbered from t * n_used on. */
struct routes {
    struct pick *picks;
    int32_t *order; /* the picks' numbers, by expert */
    struct expert_band *bands;
    struct input gathered;  /* a band of the input for each thread */
    int32_t *gathered_band; /* which one that is, for each thread */
    struct input inside;    /* for each band in turn, an input of its own */
    float *outputs;         /* [picks, plain_stride(width)] */
};

/* Floats from one row of a plain tensor to the next. An odd number of cache lines, so that the
 * rows of a column do not all fall into the same cache sets. */
static inline size_t plain_stride(int width) { return (size_t)(ceil_div(width, 16) | 1) * 16; }

static inline float *plain_row(const struct tensor *t, int row) {
    return (float *)t->data + (size_t)row * plain_stride(t->width);
}

/* One build of kernels/cpu/simd. */
struct cpu_isa {
    const char *name, *detail;
    struct pack_style style;
    void (*add_ops)(struct backend_ops *ops);
    void (*measure_ceilings)(struct cpu_ceilings *out, struct threads *threads, int n_threads,
                             void *memory, size_t n_bytes);
};

extern const struct cpu_isa cpu_isa_avx2, cpu_isa_avx512, cpu_isa_neon;

/* Lists those that this processor runs, best first, and returns how many there are. */
enum { MOST_ISAS = 2 };
int cpu_detect(const struct cpu_isa *isas[MOST_ISAS]);

/* A segment's data is a struct packed, a matmul input's a struct input, and a routing's a struct
 * routes. */
struct cpu {
    struct host_backend host;
    struct backend_ops ops;
    const struct cpu_isa *isa;
    struct threads *threads;

    char *thread_scratch; /* any op may use both of these while it runs */
    size_t thread_scratch_bytes;
    void *shared_scratch;

    struct input sampled; /* [SAMPLE_ROWS, D] */
    float *logits;        /* [SAMPLE_ROWS, plain_stride(V)] */
};

static inline void *cpu_scratch(const struct cpu *cpu, int thread) {
    return cpu->thread_scratch + (size_t)thread * cpu->thread_scratch_bytes;
}

#endif
