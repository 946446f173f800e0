#include "kernels/cuda/nccl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

/* clang-format off */
#define FUNCTIONS(X) \
    X(GetErrorString) X(GetLastError) X(GetVersion) X(GetUniqueId) X(CommInitRank) \
    X(CommGetAsyncError) X(CommDestroy) X(CommAbort) X(GroupStart) X(GroupEnd) X(Send) X(Recv) \
    X(AllGather)
/* clang-format on */

struct nccl nccl;
static char problem[320];

static void load_library(void) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(problem, sizeof problem,
                 "several GPUs need NCCL, which was not found (%s); install it, or add its folder "
                 "to LD_LIBRARY_PATH",
                 dlerror());
        return;
    }
#define FIND(name)                                                                                 \
    if (!(*(void **)&nccl.name = dlsym(library, "nccl" #name)))                                    \
        snprintf(problem, sizeof problem, "NCCL has no nccl" #name "; update it");
    FUNCTIONS(FIND)
#undef FIND
}

bool nccl_load(struct pawl_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    return !*problem || error_set(err, PAWL_UNAVAILABLE, "%s", problem);
}

bool cuda_nccl_version(int *version, struct pawl_error *err) {
    return nccl_load(err) && (nccl.GetVersion(version) == 0 ||
                              error_set(err, PAWL_FAILED, "NCCL does not give its version"));
}

struct driver_text nccl_describe(int result) {
    struct driver_text out;
    const char *said = nccl.GetLastError(NULL);
    if (said && *said)
        snprintf(out.text, sizeof out.text, "%s (%s)", nccl.GetErrorString(result), said);
    else
        snprintf(out.text, sizeof out.text, "%s", nccl.GetErrorString(result));
    return out;
}

bool nccl_note(struct gpu *g, int result, const char *what) {
    if (result) (void)gpu_fail(g, PAWL_FAILED, "%s failed: %s", what, nccl_describe(result).text);
    return !g->failed;
}
