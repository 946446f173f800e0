/* nccl.h: the part of NCCL's interface that pawl uses. The library is found at run time, and this
 * much of it is the same from version 2.13 on, so building needs none of its files. */
#ifndef KERNELS_CUDA_NCCL_H
#define KERNELS_CUDA_NCCL_H

#include "kernels/cuda/gpu.h"

enum { NCCL_BYTE = 1 }; /* ncclUint8 */

struct ncclComm;

struct nccl {
    const char *(*GetErrorString)(int result);
    const char *(*GetLastError)(struct ncclComm *comm);
    int (*GetVersion)(int *version);
    int (*GetUniqueId)(struct cuda_link_id *id);
    int (*CommInitRank)(struct ncclComm **comm, int n_ranks, struct cuda_link_id id, int rank);
    int (*CommGetAsyncError)(struct ncclComm *comm, int *result);
    int (*CommDestroy)(struct ncclComm *comm);
    int (*CommAbort)(struct ncclComm *comm);
    int (*GroupStart)(void);
    int (*GroupEnd)(void);
    int (*Send)(const void *from, size_t n, int type, int peer, struct ncclComm *comm, CUstream s);
    int (*Recv)(void *to, size_t n, int type, int peer, struct ncclComm *comm, CUstream s);
    int (*AllGather)(const void *from, void *to, size_t n, int type, struct ncclComm *comm,
                     CUstream s);
};

/* Complete once nccl_load has succeeded. */
extern struct nccl nccl;

bool nccl_load(struct pawl_error *err);

/* "unhandled system error (...)", with what NCCL last said. */
struct driver_text nccl_describe(int result);

/* As GPU_CALL and gpu_note. */
#define NCCL_CALL(g, function, ...)                                                                \
    (!(g)->failed && nccl_note(g, nccl.function(__VA_ARGS__), "nccl" #function))
bool nccl_note(struct gpu *g, int result, const char *what);

#endif
