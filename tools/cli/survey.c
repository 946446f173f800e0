#include "tools/cli/survey.h"

#include "base/field.h"
#include "base/file.h"
#include "base/machine.h"
#include "base/util.h"
#include "kernels/cuda/cuda.h"
#include "kernels/mpi.h"
#include "loader/hub/hub.h"
#include "runtime/pawl.h"

#include <string.h>

/* Cuts `cpuinfo` off after the first value of `key`, and returns that value from its colon on. */
static const char *take_value(char *cpuinfo, const char *key) {
    char *line = cpuinfo ? strstr(cpuinfo, key) : NULL, *colon = line ? strchr(line, ':') : NULL;
    if (colon) colon[strcspn(colon, "\n")] = '\0';
    return colon;
}

static bool has_word(const char *words, const char *word) {
    const size_t n = strlen(word);
    for (const char *at = words; (at = strstr(at + 1, word));)
        if (at[-1] == ' ' && (at[n] == ' ' || !at[n])) return true;
    return false;
}

static void print_processor(void) {
    static const char *const wanted[] = {"avx2",     "fma",      "f16c",     "avx512f",
                                         "avx512bw", "avx512dq", "avx512vl", "avx512_vnni",
                                         "asimd",    "asimddp"};
    struct buf cpuinfo = {0};
    struct pawl_error ignored; /* the lines then say less */
    file_read(&cpuinfo, "/proc/cpuinfo", &ignored);
    const char *flags = take_value(cpuinfo.data, "\nflags");
    if (!flags) flags = take_value(cpuinfo.data, "\nFeatures"); /* as Arm calls them */

    const int n_cores = machine_cores();
    printf("cpu      %s, %d usable core%s, %s of memory free\n", machine_processor().text, n_cores,
           n_cores == 1 ? "" : "s", format_size(machine_free_bytes()).text);
    int n_found = 0;
    fputs("features", stdout);
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        if (flags && has_word(flags, wanted[i])) n_found++, printf(" %s", wanted[i]);
    puts(n_found ? "" : " none that the cpu kernels use");
    buf_free(&cpuinfo);
}

static void print_gpus(const struct cuda_survey *s) {
    if (s->driver_version)
        printf("driver   supports CUDA %d.%d\n", s->driver_version / 1000,
               s->driver_version % 1000 / 10);
    for (int i = 0; i < s->n_devices; i++) {
        const struct cuda_device *d = &s->devices[i];
        printf("cuda:%-3d %s, sm_%d%d, %d SMs, %s%s\n", i, d->name, d->major, d->minor, d->n_sms,
               format_size(d->total_bytes).text, d->usable ? "" : "; too old for pawl");
    }
    if (s->first_usable < 0) printf("cuda     not usable: %s\n", s->problem);
}

static void print_libraries(const struct cuda_survey *s) {
    int version;
    struct pawl_error err;
    if (s->first_usable < 0)
        puts("cuBLAS   not looked for without a usable GPU");
    else if (cuda_cublas_version(&version, NULL, &err))
        printf("cuBLAS   %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
    else
        printf("cuBLAS   not usable, so there is no --fast-prefill: %s\n", err.message);
    if (s->first_usable < 0)
        puts("NCCL     not looked for without a usable GPU");
    else if (cuda_nccl_version(&version, &err))
        printf("NCCL     %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
    else
        printf("NCCL     not usable: %s\n", err.message);
    struct mpi_version mpi;
    if (mpi_find_version(&mpi, &err))
        printf("MPI      %s\n", mpi.text);
    else
        printf("MPI      not usable: %s\n", err.message);
    const char *curl = hub_libcurl_version();
    printf("libcurl  %s\n", curl ? curl : "left out of this build, which cannot download");
}

void survey_print(void) {
    const struct cuda_survey *s = cuda_survey();
    if (s->toolkit_version)
        printf("pawl     " PAWL_VERSION ", built with CUDA %d.%d\n", s->toolkit_version / 1000,
               s->toolkit_version % 1000 / 10);
    else
        puts("pawl     " PAWL_VERSION ", built without CUDA");
    print_processor();
    print_gpus(s);
    print_libraries(s);
    const char *reason, *device = backend_auto_device(&reason);
    printf("auto     takes %s, because %s\n", device,
           s->first_usable < 0 ? "no GPU is usable" : reason);
}
