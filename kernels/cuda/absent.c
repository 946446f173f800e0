/* What a build without the CUDA toolkit has in the back end's place. */
#include "kernels/cuda/cuda.h"

const struct cuda_survey *cuda_survey(void) {
    static const struct cuda_survey none = {
        .first_usable = -1, .problem = "this build has no CUDA back end, as nvcc was not found"};
    return &none;
}

static bool refuse(struct pawl_error *err) {
    return error_set(err, PAWL_UNAVAILABLE, "%s", cuda_survey()->problem);
}

struct backend *cuda_create(const struct backend_options *options, const char *number,
                            struct pawl_error *err) {
    (void)options, (void)number;
    refuse(err);
    return NULL;
}

bool cuda_nccl_version(int *version, struct pawl_error *err) {
    (void)version;
    return refuse(err);
}

bool cuda_link_new_id(struct cuda_link_id *id, struct pawl_error *err) {
    (void)id;
    return refuse(err);
}

struct link *cuda_link_create(const char *number, int rank, int n_ranks,
                              const struct link_options *options, struct pawl_error *err) {
    (void)number, (void)rank, (void)n_ranks, (void)options;
    refuse(err);
    return NULL;
}

void cuda_link_connect(struct link *link, const struct cuda_link_id *id) { (void)link, (void)id; }
void cuda_link_connect_shards(struct link *link, int n_shards) { (void)link, (void)n_shards; }

bool cuda_cublas_version(int *version, const char *number, struct pawl_error *err) {
    (void)version, (void)number;
    return refuse(err);
}

bool cuda_measure_copy(double *bytes_per_s, const char *number, size_t n_bytes,
                       struct pawl_error *err) {
    (void)bytes_per_s, (void)number, (void)n_bytes;
    return refuse(err);
}

bool cuda_measure_cublas(double *ms, const char *number, int n_outputs, int n_cols, int n_rows,
                         size_t rotate_bytes, struct pawl_error *err) {
    (void)ms, (void)number, (void)n_outputs, (void)n_cols, (void)n_rows, (void)rotate_bytes;
    return refuse(err);
}

size_t cuda_cache_bytes(struct backend *be) {
    (void)be;
    return 0;
}
