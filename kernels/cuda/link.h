/* link.h: a link over NCCL, as the back end's collectives see it.
 *
 * NCCL waits for a lost rank for ever, on the host or in a kernel. So a thread watches each stretch
 * of work that needs other ranks, and aborts the communicators if it lasts too long. */
#ifndef KERNELS_CUDA_LINK_H
#define KERNELS_CUDA_LINK_H

#include "kernels/cuda/nccl.h"

#include <pthread.h>

struct cuda_link {
    struct link link;
    struct gpu gpu;                  /* for transfers between hosts' memories */
    struct ncclComm *_Atomic world;  /* NULL before it is made, and after an abort */
    struct ncclComm *_Atomic shards; /* of this rank's stage, if there are several of both */
    char *staging;                   /* on the device: a slot for each message */
    CUevent arrived;

    _Atomic double deadline_ms; /* INFINITY outside a watched stretch */
    pthread_t watcher;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool has_watcher, is_closing;
};

/* Begin and end a watched stretch of work on `g`. A failure of either becomes that of both. */
void cuda_link_begin(struct link *link, struct gpu *g);
void cuda_link_end(struct link *link, struct gpu *g);

/* Within one, before each use of a communicator: a failure of the link becomes that of `g`. */
void cuda_link_check(const struct link *link, struct gpu *g);

#endif
