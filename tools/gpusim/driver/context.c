/* Contexts, the objects that they own, and how every call begins. */
#include "base/mem.h"
#include "tools/gpusim/driver/driver.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_initialised;
static char running_call[64];
static struct CUctx_st contexts[MAX_DEVICES];
static _Thread_local CUcontext current;
static struct object *destroyed;

const char *call_name(void) { return running_call; }
CUcontext call_context(void) { return current; }

static void report(const char *event, const char *message) {
    fprintf(stderr, "gpusim: %s\n", message);
    log_complaint(event, message);
}

void call_complain(const char *format, ...) {
    char message[1200];
    const int n = snprintf(message, sizeof message, "%s: ", running_call);
    va_list args;
    va_start(args, format);
    vsnprintf(message + n, sizeof message - (size_t)n, format, args);
    va_end(args);
    report("refusal", message);
}

void context_fail(CUcontext context, CUresult result, const char *message) {
    report("fault", message);
    context->failure = result;
}

/* cuda.h renames some functions. */
static void set_name(const char *function) {
    const char *end = strstr(function, "_v");
    if (!end) end = strstr(function, "WithFlags");
    const size_t n = end ? (size_t)(end - function) : strlen(function);
    memcpy(running_call, function, n);
    running_call[n] = '\0';
}

static bool is_named_by_setting(const char *function, bool *context_too) {
    static long n_calls;
    const struct settings *s = settings_get();
    *context_too = true;
    return strcmp(function, s->failing_function) == 0 && ++n_calls == s->failing_call;
}

static gpusim_judge *judge = is_named_by_setting;

void gpusim_ask_before_calls(gpusim_judge *fails) { judge = fails; }

static CUresult fail_on_request(void) {
    bool context_too;
    if (!judge(running_call, &context_too)) return CUDA_SUCCESS;
    log_event("requested_failure", "\"function\": \"%s\"", running_call);
    if (!context_too) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!current || !current->n_retains) return CUDA_ERROR_UNKNOWN;
    return current->failure = CUDA_ERROR_LAUNCH_FAILED;
}

CUresult call_begin(const char *function, enum needs needs) {
    pthread_mutex_lock(&lock);
    set_name(function);
    const CUresult requested = fail_on_request();
    if (requested || needs == NEEDS_NOTHING) return requested;
    if (!is_initialised) return call_refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit must come first");
    if (needs == NEEDS_INIT) return CUDA_SUCCESS;
    if (!current) return call_refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
    if (!current->n_retains)
        return call_refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "this thread's context was released");
    if (current->failure || needs == NEEDS_CONTEXT) return current->failure;
    return capture_check_thread();
}

void call_end(const CUresult *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

void call_pause(void) {
    char name[sizeof running_call];
    memcpy(name, running_call, sizeof name);
    pthread_mutex_unlock(&lock);
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    pthread_mutex_lock(&lock);
    memcpy(running_call, name, sizeof name);
}

CUresult gpusim_complain(const char *message) {
    DRIVER_CALL(NEEDS_NOTHING);
    report("refusal", message);
    return CUDA_SUCCESS;
}

void *object_create(enum kind kind, size_t n_bytes, void (*release)(struct object *)) {
    struct pawl_error err;
    struct object *o = mem_zalloc(n_bytes, &err);
    if (!o) return NULL;
    *o = (struct object){kind, current, release, current->objects};
    return current->objects = o;
}

void object_destroy(struct object *o) {
    if (o->kind == KIND_DESTROYED) return;
    o->kind = KIND_DESTROYED;
    if (o->release) o->release(o);
    struct object **link = &o->context->objects;
    while (*link != o) link = &(*link)->next;
    *link = o->next;
    o->next = destroyed;
    destroyed = o;
}

CUresult object_check(const void *handle, enum kind kind) {
    static const char *const names[] = {"",         "stream", "event",           "module",
                                        "function", "graph",  "executable graph"};
    const struct object *o = handle;
    if (!o || o->kind != kind)
        return call_refuse(CUDA_ERROR_INVALID_HANDLE, "the %s %s", names[kind],
                           o && o->kind == KIND_DESTROYED ? "was destroyed" : "is not one");
    if (o->context != current && kind != KIND_EVENT)
        return call_refuse(CUDA_ERROR_INVALID_HANDLE, "the %s is another context's", names[kind]);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned Flags) {
    DRIVER_CALL(NEEDS_NOTHING);
    if (Flags) return call_refuse(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (!settings_get()->is_valid) return CUDA_ERROR_INVALID_VALUE;
    is_initialised = settings_get()->n_devices > 0;
    return is_initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    DRIVER_CALL(NEEDS_INIT);
    if (device_check(dev)) return CUDA_ERROR_INVALID_DEVICE;
    *pctx = &contexts[dev];
    contexts[dev].device = dev;
    contexts[dev].n_retains++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
    DRIVER_CALL(NEEDS_INIT);
    if (device_check(dev)) return CUDA_ERROR_INVALID_DEVICE;
    CUcontext c = &contexts[dev];
    if (!c->n_retains) return call_refuse(CUDA_ERROR_INVALID_CONTEXT, "it is not retained");
    if (--c->n_retains) return CUDA_SUCCESS;
    stream_run_all(c);
    while (c->objects) object_destroy(c->objects);
    heap_free_device(dev);
    *c = (struct CUctx_st){0};
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
    DRIVER_CALL(NEEDS_INIT);
    if (ctx && (uintptr_t)ctx - (uintptr_t)contexts >= sizeof contexts)
        return call_refuse(CUDA_ERROR_INVALID_CONTEXT, "that is no context");
    current = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
    DRIVER_CALL(NEEDS_INIT);
    *pctx = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    DRIVER_CALL(NEEDS_CONTEXT);
    for (CUstream s = current->streams; s; s = s->next)
        if (s->capture)
            return capture_refuse(s->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                  "a stream of the context is being captured");
    const CUresult result = stream_run_all(current);
    log_event("wait", "\"function\": \"%s\"", running_call);
    return result;
}
