/* rig.h: a back end with random weights, for testing its ops one at a time.
 *
 * Everything random is a function of a seed, so two rigs built alike hold the same numbers. */
#ifndef TESTS_SUPPORT_RIG_H
#define TESTS_SUPPORT_RIG_H

#include "kernels/backend.h"

#include <criterion/criterion.h>
#include <string.h>

#ifdef __aarch64__
#define TEST_ON_CPUS_(suite, name)                                                                 \
    Test(suite, name##_on_neon) { name(rig_require("cpu:neon")); }
#else
#define TEST_ON_CPUS_(suite, name)                                                                 \
    Test(suite, name##_on_avx2) { name(rig_require("cpu:avx2")); }                                 \
    Test(suite, name##_on_avx512) { name(rig_require("cpu:avx512")); }
#endif

/* Defines a test for each of the CPU's instruction sets, whose body gets `const char *device`. */
#define TEST_ON_CPUS(suite, name)                                                                  \
    static void name(const char *device);                                                          \
    TEST_ON_CPUS_(suite, name)                                                                     \
    static void name(const char *device)

/* The same, and for cuda too. */
#define TEST_ON_KERNELS(suite, name)                                                               \
    static void name(const char *device);                                                          \
    TEST_ON_CPUS_(suite, name)                                                                     \
    Test(suite, name##_on_cuda) { name(rig_require("cuda")); }                                     \
    static void name(const char *device)

/* The same, and for the reference too. */
#define TEST_ON_DEVICES(suite, name)                                                               \
    static void name(const char *device);                                                          \
    Test(suite, name##_on_reference) { name("reference"); }                                        \
    TEST_ON_KERNELS(suite, name)

/* For the instruction sets and the reference, but not cuda. */
#define TEST_ON_HOSTS(suite, name)                                                                 \
    static void name(const char *device);                                                          \
    Test(suite, name##_on_reference) { name("reference"); }                                        \
    TEST_ON_CPUS(suite, name)

/* Skips the test, visibly, if this machine lacks the device. */
const char *rig_require(const char *device);

static inline bool is_cuda(const char *device) { return strcmp(device, "cuda") == 0; }

/* The relative error in reading a matmul's input back, which cuda keeps as F16. */
static inline double input_rounding(const char *device) { return is_cuda(device) ? 0x1p-11 : 0; }

enum { RIG_N_LAYOUTS = LAYOUT_COUNT };
extern const struct layout rig_layouts[RIG_N_LAYOUTS]; /* 0 is F32, 5 is q4_k and 10 is q8_0 */

struct rig {
    struct backend *be;
    struct arena memory;
};

struct rig rig_open(const char *device, int n_threads, int max_rows);
struct rig rig_open_with(struct backend_options options);
void rig_close(struct rig *rig);

/* Uniform in -1 .. 1. */
float rig_uniform(uint64_t seed, size_t index);

/* These live until the rig is closed. */
void *rig_array(struct rig *rig, size_t n_items, size_t item_bytes);
float *rig_floats(struct rig *rig, size_t n, uint64_t seed, float scale);
struct tensor *rig_tensor(struct rig *rig, int width, enum tensor_use use);
struct vector *rig_vector(struct rig *rig, int n, uint64_t seed, float centre, float scale);

/* Weights of about unit size. With seed 0, every integer is the largest that its layout holds. */
const struct weight_source *rig_source(struct rig *rig, struct layout layout, int n_rows,
                                       int n_cols, uint64_t seed);

const struct weight_source *rig_rows(struct rig *rig, const struct weight_source *whole,
                                     struct stretch rows);

/* The F32 weights that cuda multiplies by: each scale, offset and weight is rounded to F16. */
const struct weight_source *rig_rounded(struct rig *rig, const struct weight_source *exact);
struct matrix *rig_matrix(struct rig *rig, const struct weight_source *const sources[], int n);

/* One shard's rows of an embedding or an output head. */
struct matrix *rig_share(struct rig *rig, const struct weight_source *whole, struct stretch rows);

#define RIG_NO_POOL ((struct pool_shape){.page_tokens = 32})

/* Loads, and fills the pool and the plain tensors with NaNs, which reused memory may hold. */
void rig_load(struct rig *rig, struct pool_shape pool);
void rig_run(struct rig *rig, const struct batch *batch, forward_fn *forward, const void *arg);

/* Fails unless every |got - wanted| is at most `tolerance`, so also on any NaN. */
void expect_close(const float *got, const float *wanted, size_t n, double tolerance,
                  const char *what);

/* The same, within `tolerance` plus `share` of the wanted value. */
void expect_near(const float *got, const float *wanted, size_t n, double tolerance, double share,
                 const char *what);
void expect_same_bits(const float *got, const float *wanted, size_t n, const char *what);

#endif
