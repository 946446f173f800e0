/* bench_gpu.c: `pawl bench gpu` measures the yardsticks that a model's speed is a share of. */
#include "base/text.h"
#include "kernels/cuda/cuda.h"
#include "tools/cli/cli.h"
#include "tools/cli/output_json.h"

#include <stdlib.h>
#include <string.h>

enum { FORMAT_VERSION = 1, MAX_SIZE = 1 << 15 };

struct gpu_flags {
    const char *device;
    uint64_t copy_bytes;
    int rows, outputs, inputs;
    bool json;
};

/* The matmul's defaults are one chunk of a prompt through a feed-forward matrix of Qwen3.5-9B. */
/* clang-format off */
#define FLAG(member) FIELD_OF(struct gpu_flags, member)
static const struct field fields[] = {
    {FLAG(device),     FIELD_STRING, 0,      0,    0,        "cuda (default) or cuda:N"},
    {FLAG(copy_bytes), FIELD_SIZE,   0x1p30, 1024, 0x1p40,   "the size of the copy; keep it far above the cache's"},
    {FLAG(rows),       FIELD_INT,    512,    1,    MAX_SIZE, "rows of the matmul's input"},
    {FLAG(outputs),    FIELD_INT,    12288,  1,    MAX_SIZE, "rows of its weights"},
    {FLAG(inputs),     FIELD_INT,    4096,   1,    MAX_SIZE, "columns of both"},
    {FLAG(json),       FIELD_BOOL,   0,      0,    1,        "print the result as JSON"},
    {0},
};
/* clang-format on */

struct yardsticks {
    const char *device_detail;
    double copy_bytes_per_s;
    double cublas_flop_per_s; /* 0 without cuBLAS */
    struct pawl_error no_cublas;
};

static bool explain(const char *what, const char *flags, struct pawl_error *err) {
    if (err->status != PAWL_NO_MEMORY) return false;
    const struct pawl_error cause = *err;
    return error_set(err, PAWL_NO_MEMORY, "%s for %s; try a smaller %s", cause.message, what,
                     flags);
}

static bool measure(struct yardsticks *out, const struct gpu_flags *f, const char *number,
                    struct pawl_error *err) {
    int version;
    double ms;
    if (!cuda_measure_copy(&out->copy_bytes_per_s, number, f->copy_bytes, err))
        return explain("the copy", "--copy-bytes", err);
    const struct cuda_survey *survey = cuda_survey();
    out->device_detail =
        survey->devices[number ? strtol(number, NULL, 10) : survey->first_usable].detail;
    if (!cuda_cublas_version(&version, number, &out->no_cublas)) return true;
    if (!cuda_measure_cublas(&ms, number, f->outputs, f->inputs, f->rows, 0, err))
        return explain("the matmul", "--rows, --outputs or --inputs", err);
    out->cublas_flop_per_s = 2.0 * f->rows * f->outputs * f->inputs / (ms / 1000);
    return true;
}

static void print_text(const struct yardsticks *y, const struct gpu_flags *f) {
    puts(y->device_detail);
    printf("%-6s %10.2f GB/s read and written, in a copy of %s\n", "copy",
           y->copy_bytes_per_s / 1e9, format_size(f->copy_bytes).text);
    if (y->cublas_flop_per_s > 0)
        printf("%-6s %10.2f GFLOP/s in F16, for %d rows and weights [%d, %d]\n", "cuBLAS",
               y->cublas_flop_per_s / 1e9, f->rows, f->outputs, f->inputs);
    else
        printf("cuBLAS was not measured: %s\n", y->no_cublas.message);
}

static json_t *result_json(const struct yardsticks *y, const struct gpu_flags *f) {
    /* clang-format off */
    return json_pack("{ss sI sf si si si so}",
        "device_detail", y->device_detail,
        "copy_bytes", (json_int_t)f->copy_bytes,
        "copy_bytes_per_s", y->copy_bytes_per_s,
        "rows", f->rows,
        "outputs", f->outputs,
        "inputs", f->inputs,
        "cublas_flop_per_s",
            y->cublas_flop_per_s > 0 ? json_real(y->cublas_flop_per_s) : json_null());
    /* clang-format on */
}

static bool bench(const struct cli_call *call, struct pawl_error *err) {
    const struct gpu_flags *f = call->flags;
    const bool has_number = f->device && text_starts_with(f->device, "cuda:");
    if (f->device && !has_number && strcmp(f->device, "cuda") != 0)
        return error_field(err, "device", "device must be cuda or cuda:N, not %.80s", f->device);
    struct yardsticks y = {0};
    if (!measure(&y, f, has_number ? f->device + strlen("cuda:") : NULL, err)) return false;
    if (f->json)
        return output_json(output_json_format("bench gpu", FORMAT_VERSION), result_json(&y, f),
                           err);
    print_text(&y, f);
    return true;
}

const struct cli_command cli_bench_gpu = {
    .name = "bench gpu",
    .summary = "measure a GPU's memory bandwidth, and cuBLAS's speed on it",
    .description =
        "Times a copy within the GPU's memory and, where cuBLAS is installed, one matmul. They\n"
        "are the yardsticks for the `weights read` and `matmuls` lines of `pawl bench model`.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct gpu_flags),
    .run = bench,
};
