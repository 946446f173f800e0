/* Finding the driver, and the devices that the kernels can run on. */
#include "kernels/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_MAJOR = 8 };

struct driver cuda_driver;
static struct cuda_survey survey = {.toolkit_version = CUDA_VERSION, .first_usable = -1};

#define give_up(...) (snprintf(survey.problem, sizeof survey.problem, __VA_ARGS__), false)

struct driver_text driver_describe(CUresult result) {
    const char *name = NULL, *meaning = NULL;
    cuda_driver.cuGetErrorName(result, &name);
    cuda_driver.cuGetErrorString(result, &meaning);
    struct driver_text out;
    if (name && meaning)
        snprintf(out.text, sizeof out.text, "%s (%s)", name, meaning);
    else
        snprintf(out.text, sizeof out.text, "CUDA error %d", (int)result);
    return out;
}

/* The library stays loaded: drivers do not take well to dlclose. */
static bool load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return give_up("there is no NVIDIA driver (%s)", dlerror());
    const char *missing = NULL;
#define FIND(name)                                                                                 \
    if (!(*(void **)&cuda_driver.name = dlsym(library, AS_TEXT(name)))) missing = AS_TEXT(name);
    DRIVER_FUNCTIONS(FIND)
#undef FIND

    /* Machine code runs on any driver of its toolkit's major version. */
    int *version = &survey.driver_version;
    if (cuda_driver.cuDriverGetVersion) cuda_driver.cuDriverGetVersion(version);
    if (*version && *version / 1000 < CUDA_VERSION / 1000)
        return give_up("the NVIDIA driver supports CUDA %d.%d, but this build needs %d.0 or later; "
                       "update the driver, or build with an older toolkit",
                       *version / 1000, *version % 1000 / 10, CUDA_VERSION / 1000);
    if (missing) return give_up("the NVIDIA driver has no %s; update it", missing);

    const CUresult result = cuda_driver.cuInit(0);
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return give_up("there is no NVIDIA driver (libcuda.so.1 is the toolkit's stub)");
    if (result == CUDA_ERROR_NO_DEVICE) return give_up("the NVIDIA driver finds no GPU");
    return !result || give_up("the NVIDIA driver does not start: %s", driver_describe(result).text);
}

static CUresult describe_device(struct cuda_device *d, int index) {
    const struct driver *cu = &cuda_driver;
    CUdevice device;
    CUresult r = cu->cuDeviceGet(&device, index);
    char name[sizeof d->name] = "";
    if (!r) r = cu->cuDeviceGetName(name, sizeof name - 1, device);
    if (!r) r = cu->cuDeviceTotalMem(&d->total_bytes, device);
#define ASK(value, what) cu->cuDeviceGetAttribute(value, CU_DEVICE_ATTRIBUTE_##what, device)
    if (!r) r = ASK(&d->sm_shared_bytes, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    if (!r) r = ASK(&d->major, COMPUTE_CAPABILITY_MAJOR);
    if (!r) r = ASK(&d->minor, COMPUTE_CAPABILITY_MINOR);
    if (!r) r = ASK(&d->n_sms, MULTIPROCESSOR_COUNT);
    if (!r) r = ASK(&d->is_integrated, INTEGRATED);
#undef ASK
    memcpy(d->name, name, sizeof name);
    snprintf(d->detail, sizeof d->detail, "GPU %d: %s, sm_%d%d", index, name, d->major, d->minor);
    d->usable = !r && d->major >= LEAST_MAJOR;
    return r;
}

#define TOO_OLD "GPU %d (%s) has compute capability %d.%d, but pawl needs %d.0 or later"

static bool find_devices(void) {
    int n = 0;
    CUresult result = cuda_driver.cuDeviceGetCount(&n);
    for (int i = 0; i < min_int(n, CUDA_MAX_DEVICES) && !result; i++) {
        result = describe_device(&survey.devices[i], i);
        survey.n_devices += !result;
        if (survey.devices[i].usable && survey.first_usable < 0) survey.first_usable = i;
    }
    if (survey.first_usable >= 0) return true;
    if (result) return give_up("cannot list the GPUs: %s", driver_describe(result).text);
    const struct cuda_device *d = survey.devices;
    return n ? give_up(TOO_OLD, 0, d->name, d->major, d->minor, LEAST_MAJOR)
             : give_up("the NVIDIA driver finds no GPU");
}

static void look(void) {
    if (load_driver()) find_devices();
}

const struct cuda_survey *cuda_survey(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, look);
    return &survey;
}

bool driver_choose(int *index, const char *number, struct pawl_error *err) {
    if (number && (!*number || strlen(number) > 6 || number[strspn(number, "0123456789")]))
        return error_field(err, "device", "a GPU is named by its number, as in cuda:0, not cuda:%s",
                           number);
    if (cuda_survey()->first_usable < 0)
        return error_set(err, PAWL_UNAVAILABLE, "%s", survey.problem);
    *index = number ? (int)strtol(number, NULL, 10) : survey.first_usable;
    if (*index >= survey.n_devices)
        return error_set(err, PAWL_UNAVAILABLE, "there is no cuda:%d; the driver finds %d GPU%s",
                         *index, survey.n_devices, survey.n_devices == 1 ? "" : "s");
    const struct cuda_device *d = &survey.devices[*index];
    return d->usable || error_set(err, PAWL_UNAVAILABLE, TOO_OLD, *index, d->name, d->major,
                                  d->minor, LEAST_MAJOR);
}
