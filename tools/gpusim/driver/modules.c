/* Modules, their kernels, and the limits of a launch. */
#include "tools/gpusim/driver/driver.h"

enum { MAX_PARAM_BYTES = 4096 };

struct CUmod_st {
    struct object object;
    struct module *module;
    CUfunction functions;
};

static void release_module(struct object *o) {
    CUmodule m = (CUmodule)o;
    for (CUfunction f = m->functions; f; f = f->next) object_destroy(&f->object);
    module_destroy(m->module);
}

static void release_function(struct object *o) { kernel_destroy(((CUfunction)o)->kernel); }

static CUresult refuse_image(const struct pawl_error *err, CUresult if_bad) {
    if (err->status == PAWL_NO_MEMORY) return CUDA_ERROR_OUT_OF_MEMORY;
    return call_refuse(err->status == PAWL_UNAVAILABLE ? CUDA_ERROR_NO_BINARY_FOR_GPU : if_bad,
                       "%s", err->message);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const int architecture = 10 * settings_get()->major + settings_get()->minor;
    struct pawl_error err;
    const char *text = fatbin_find_ptx(image, architecture, &err);
    if (!text) return refuse_image(&err, CUDA_ERROR_INVALID_IMAGE);
    CUmodule m = object_create(KIND_MODULE, sizeof *m, release_module);
    if (!m) return CUDA_ERROR_OUT_OF_MEMORY;
    m->module = module_create(text, call_context()->device, &err);
    if (m->module && m->module->architecture <= architecture) {
        log_module(m->module);
        *module = m;
        return CUDA_SUCCESS;
    }
    if (m->module)
        error_set(&err, PAWL_UNAVAILABLE, "sm_%d cannot run PTX for sm_%d", architecture,
                  m->module->architecture);
    object_destroy(&m->object);
    return refuse_image(&err, CUDA_ERROR_INVALID_PTX);
}

CUresult cuModuleUnload(CUmodule hmod) {
    DRIVER_CALL(NEEDS_NO_CAPTURE);
    CUresult result = object_check(hmod, KIND_MODULE);
    if (result) return result;
    result = stream_run_all(call_context());
    object_destroy(&hmod->object);
    return result;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const CUresult result = object_check(hmod, KIND_MODULE);
    if (result) return result;
    const struct definition *entry = module_find(hmod->module, token_of(name));
    if (!entry || entry->kind != DEFINES_KERNEL) return CUDA_ERROR_NOT_FOUND;
    CUfunction f = hmod->functions;
    while (f && f->entry != entry) f = f->next;
    if (!f) {
        f = object_create(KIND_FUNCTION, sizeof *f, release_function);
        if (!f) return CUDA_ERROR_OUT_OF_MEMORY;
        *f = (struct CUfunc_st){f->object, hmod, entry, NULL, -1, hmod->functions};
        hmod->functions = f;
    }
    *hfunc = f;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const CUresult result = object_check(hfunc, KIND_FUNCTION);
    if (result || attrib == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return result;
    if (attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return call_refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute %d is not simulated", (int)attrib);
    if (value < 0 || value > device_shared_bytes())
        return call_refuse(CUDA_ERROR_INVALID_VALUE,
                           "kernel %.*s asks for %d bytes of shared memory, but the device has %d",
                           hfunc->entry->name.n, hfunc->entry->name.text, value,
                           device_shared_bytes());
    hfunc->max_dynamic_bytes = value;
    return CUDA_SUCCESS;
}

static CUresult decode(CUfunction f) {
    struct pawl_error err;
    f->kernel = kernel_create(f->module->module, f->entry, launch_tables, &err);
    if (f->kernel) return CUDA_SUCCESS;
    if (err.status == PAWL_NO_MEMORY) return CUDA_ERROR_OUT_OF_MEMORY;
    error_prepend(&err, "kernel %.*s", f->entry->name.n, f->entry->name.text);
    context_fail(call_context(), CUDA_ERROR_INVALID_PTX, err.message);
    return CUDA_ERROR_INVALID_PTX;
}

static bool is_within(const uint32_t size[3], uint32_t x, uint32_t y, uint32_t z) {
    return size[0] - 1 < x && size[1] - 1 < y && size[2] - 1 < z;
}

static bool check_limits(CUfunction f, const struct launch *l, struct pawl_error *err) {
    const struct kernel *k = f->kernel;
    const uint32_t *grid = l->grid, *block = l->block;
    const uint32_t max_threads = k->max_threads ? k->max_threads : MAX_BLOCK_THREADS;
    if (!is_within(grid, INT32_MAX, 65535, 65535))
        return error_set(err, PAWL_BAD_INPUT, "a grid of (%u, %u, %u) is beyond the limits",
                         grid[0], grid[1], grid[2]);
    if (!is_within(block, 1024, 1024, 64) || block[0] * block[1] * block[2] > max_threads)
        return error_set(err, PAWL_BAD_INPUT, "a block of (%u, %u, %u) is beyond its %u threads",
                         block[0], block[1], block[2], max_threads);
    const bool has_asked = f->max_dynamic_bytes >= 0;
    const uint64_t asked = (uint64_t)k->shared_bytes + (uint32_t)f->max_dynamic_bytes;
    const uint64_t allowed = has_asked ? asked : UNASKED_SHARED_BYTES;
    if (allowed > (uint64_t)device_shared_bytes() ||
        (uint64_t)k->shared_bytes + l->dynamic_bytes > allowed)
        return error_set(err, PAWL_BAD_INPUT,
                         "%u static and %u dynamic bytes of shared memory, but it has opted in to "
                         "%llu, of the device's %d",
                         k->shared_bytes, l->dynamic_bytes, (unsigned long long)allowed,
                         device_shared_bytes());
    if (k->param_bytes > MAX_PARAM_BYTES)
        return error_set(err, PAWL_BAD_INPUT, "%u bytes of parameters", k->param_bytes);
    return true;
}

static CUresult submit(CUfunction f, struct launch launch, CUstream stream, void **kernelParams,
                       void **extra) {
    CUresult result = stream_resolve(&stream);
    if (!result) result = object_check(f, KIND_FUNCTION);
    if (!result && !f->kernel) result = decode(f);
    if (result) return result;

    const struct kernel *k = launch.kernel = f->kernel;
    const struct work w = {
        .kind = WORK_LAUNCH, .function = f, .launch = launch, .n_data = k->param_bytes};
    struct pawl_error err;
    if (!check_limits(f, &w.launch, &err))
        return call_refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s: %s", k->name, err.message);
    if (extra || (k->n_params && !kernelParams))
        return call_refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s needs kernelParams", k->name);
    char params[MAX_PARAM_BYTES] = {0};
    for (size_t i = 0; i < k->n_params; i++)
        memcpy(params + k->params[i].offset, kernelParams[i], k->params[i].n_bytes);
    return stream_submit(stream, &w, params);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const struct launch launch = {.grid = {gridDimX, gridDimY, gridDimZ},
                                  .block = {blockDimX, blockDimY, blockDimZ},
                                  .dynamic_bytes = sharedMemBytes};
    return submit(f, launch, hStream, kernelParams, extra);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **extra) {
    DRIVER_CALL(NEEDS_CONTEXT);
    struct launch launch = {.grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                            .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                            .dynamic_bytes = config->sharedMemBytes};
    for (const CUlaunchAttribute *a = config->attrs; a < config->attrs + config->numAttrs; a++) {
        if (a->id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION ||
            settings_get()->major < 9)
            return call_refuse(CUDA_ERROR_NOT_SUPPORTED,
                               "launch attribute %d is not simulated on this device", (int)a->id);
        launch.starts_early = a->value.programmaticStreamSerializationAllowed;
    }
    return submit(f, launch, config->hStream, kernelParams, extra);
}
