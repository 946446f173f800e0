/* exports.h: what libcuda.so.1 exports. That is the functions of cuda.h that it defines, and a few
 * for the stand-ins for cuBLAS and NCCL. */
#ifndef TOOLS_GPUSIM_DRIVER_EXPORTS_H
#define TOOLS_GPUSIM_DRIVER_EXPORTS_H

#include "tools/gpusim/exec/gemm.h"

#include <stdlib.h>

struct device_range {
    uint64_t address;
    size_t n_bytes;
    char *data; /* the driver sets it before each step */
};

/* One call of NCCL, as far as the driver knows it. */
struct transfer {
    const char *function;
    int rank;
    struct device_range source, target;
};

enum exchange_state { EXCHANGE_WAITING, EXCHANGE_DONE, EXCHANGE_ABORTED, EXCHANGE_FAILED };

/* An item of a stream that needs other processes. It is the head of n_bytes, which are copied for
 * each run. In them, transfer i is at first_transfer + i * transfer_stride. */
struct exchange {
    /* Does what needs no wait, under the driver's lock. Fills `err` for EXCHANGE_FAILED. */
    enum exchange_state (*step)(struct exchange *, struct pawl_error *err);
    size_t n_bytes, n_transfers, first_transfer, transfer_stride;
};

/* Whether a call is to fail, and if so whether its context is to fail with it. */
typedef bool gpusim_judge(const char *function, bool *context_too);

#pragma GCC visibility push(default)
#include <cuda.h>

CUresult gpusim_gemm(CUstream stream, const struct gemm *gemm);

/* A context's exchanges run one at a time, in the order of submission, whatever their streams. */
CUresult gpusim_exchange(CUstream stream, const struct exchange *exchange);
CUresult gpusim_is_capturing(CUstream stream, bool *is_capturing);

/* The first runs the oldest exchange as far as it goes now, and the second waits for them all.
 * Any thread may call them. Each returns the context's failure. */
CUresult gpusim_step_exchange(CUcontext context);
CUresult gpusim_finish_exchanges(CUcontext context);

/* Whether the current context may use that memory. `err` is filled whenever it may not. */
CUresult gpusim_check_range(const struct device_range *range, struct pawl_error *err);

/* Prints and logs why a call is refused. */
CUresult gpusim_complain(const char *message);

CUresult gpusim_describe(CUcontext *context, int *device, int *peer_timeout_ms);

/* For a test that picks the failures itself, in place of GPUSIM_FAIL. Before any other call. */
void gpusim_ask_before_calls(gpusim_judge *fails);
#pragma GCC visibility pop

#endif
