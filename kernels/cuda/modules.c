#include "kernels/cuda/modules.h"

#define EMBED(name)                                                                                \
    __asm__(".pushsection .rodata\n.balign 64\nfatbin_" #name ":\n"                                \
            ".incbin \"" CUDA_FATBINS "/" #name ".fatbin\"\n.popsection");                         \
    extern const char fatbin_##name[] __attribute__((visibility("hidden")));
MODULES(EMBED)

#define FATBIN_ROW(name) fatbin_##name,
static const char *const fatbins[] = {MODULES(FATBIN_ROW)};

#define KERNEL_ROW(module, name, shared_bytes) {#name, MODULE_##module, shared_bytes},
static const struct {
    const char *name;
    enum module module;
    int shared_bytes;
} kernels[] = {KERNELS(KERNEL_ROW)};

void modules_load(struct modules *m, struct gpu *g) {
    for (int i = 0; i < N_MODULES; i++) {
        CUmodule module;
        if (GPU_CALL(g, cuModuleLoadData, &module, fatbins[i])) m->loaded[i] = module;
    }
    for (int i = 0; i < N_KERNELS; i++) {
        (void)GPU_CALL(g, cuModuleGetFunction, &m->kernels[i], m->loaded[kernels[i].module],
                       kernels[i].name);
        if (kernels[i].shared_bytes)
            (void)GPU_CALL(g, cuFuncSetAttribute, m->kernels[i],
                           CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                           kernels[i].shared_bytes);
    }
}

void modules_unload(struct modules *m) {
    for (int i = 0; i < N_MODULES; i++)
        if (m->loaded[i]) cuda_driver.cuModuleUnload(m->loaded[i]);
}

static unsigned size(int n) { return (unsigned)max_int(n, 1); }

void modules_launch(const struct modules *m, struct gpu *g, enum kernel kernel, struct launch how,
                    const void *args) {
    if (g->failed || !how.grid[0]) return;
    void *parameters[] = {(void *)args};
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    const CUlaunchConfig config = {.gridDimX = size(how.grid[0]),
                                   .gridDimY = size(how.grid[1]),
                                   .gridDimZ = size(how.grid[2]),
                                   .blockDimX = size(how.block[0]),
                                   .blockDimY = size(how.block[1]),
                                   .blockDimZ = 1,
                                   .sharedMemBytes = (unsigned)how.shared_bytes,
                                   .hStream = g->stream,
                                   .attrs = &early,
                                   .numAttrs = g->about->major >= 9 && !how.waits};
    gpu_note(g, cuda_driver.cuLaunchKernelEx(&config, m->kernels[kernel], parameters, NULL),
             kernels[kernel].name);
}
