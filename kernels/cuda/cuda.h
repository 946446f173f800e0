/* cuda.h: the back end for NVIDIA GPUs. The driver, cuBLAS and NCCL are found at run time, so one
 * binary runs with or without them. Any thread. */
#ifndef KERNELS_CUDA_CUDA_H
#define KERNELS_CUDA_CUDA_H

#include "kernels/backend.h"

enum { CUDA_MAX_DEVICES = 16 };

/* Versions are CUDA's own numbers: 13010 is 13.1. */
struct cuda_survey {
    int toolkit_version; /* that built the kernels; 0 in a build without CUDA */
    int driver_version;  /* 0 with no driver */
    int n_devices;
    struct cuda_device {
        char name[128];
        char detail[176]; /* "GPU 0: NVIDIA H100, sm_90" */
        int major, minor, n_sms, sm_shared_bytes;
        size_t total_bytes;
        bool usable;
        int is_integrated; /* its memory is the host's */
    } devices[CUDA_MAX_DEVICES];
    int first_usable;  /* or -1 */
    char problem[320]; /* why there is none, in one line */
};

/* Looks once, and takes no device memory. The result lasts as long as the process. */
const struct cuda_survey *cuda_survey(void);

/* `number` is the text after "cuda:", or NULL for the first usable GPU. */
struct backend *cuda_create(const struct backend_options *options, const char *number,
                            struct pawl_error *err);

/* ---- Links between GPUs, over NCCL ---- */

/* 22803 is NCCL 2.28.3. */
bool cuda_nccl_version(int *version, struct pawl_error *err);

/* Where ranks meet. One process makes it, and must live until the others have it. */
struct cuda_link_id {
    char bytes[128];
};

bool cuda_link_new_id(struct cuda_link_id *id, struct pawl_error *err);

/* Opens the GPU, and needs no other rank yet. Destroy the back end that uses a link first. */
struct link *cuda_link_create(const char *number, int rank, int n_ranks,
                              const struct link_options *options, struct pawl_error *err);

/* All the ranks call these together, in this order. A failure is the link's. */
void cuda_link_connect(struct link *link, const struct cuda_link_id *id);
void cuda_link_connect_shards(struct link *link, int n_shards);

/* ---- Yardsticks, on the GPU that `number` names. Each is the best of a few runs. ---- */

/* 130002 is cuBLAS 13.0.2. */
bool cuda_cublas_version(int *version, const char *number, struct pawl_error *err);

/* Bytes read plus bytes written, for each second of a copy of n_bytes within the device. */
bool cuda_measure_copy(double *bytes_per_s, const char *number, size_t n_bytes,
                       struct pawl_error *err);

/* cuBLAS on F16 weights [n_outputs, n_cols] and n_rows rows of input. A run makes one product with
 * each of as many copies of the weights as add up to rotate_bytes, and `ms` is their mean. */
bool cuda_measure_cublas(double *ms, const char *number, int n_outputs, int n_cols, int n_rows,
                         size_t rotate_bytes, struct pawl_error *err);

/* The L2 cache of a CUDA back end's GPU; 0 if the driver does not say. */
size_t cuda_cache_bytes(struct backend *be);

#endif
