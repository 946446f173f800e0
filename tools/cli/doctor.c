/* doctor.c: `pawl doctor` describes the machine, and checks its devices against the reference. */
#include "runtime/doctor/doctor.h"

#include "base/clock.h"
#include "base/mem.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "tools/cli/cli.h"
#include "tools/cli/survey.h"

#include <math.h>

struct doctor_flags {
    struct pawl_options options;
    const char *synthetic;
    int prompt_tokens;
};

/* clang-format off */
#define FLAG(member) FIELD_OF(struct doctor_flags, member)
#define OPTION(member) #member, offsetof(struct doctor_flags, options.member)
static const struct field fields[] = {
    {OPTION(device),       FIELD_STRING, 0, 0, 0,     "the one device to check (default: all, and MODEL on auto's)"},
    {OPTION(threads),      FIELD_INT,    0, 0, 1024,  "threads to compute on (default: the usable cores)"},
    {OPTION(quant),        FIELD_STRING, 0, 0, 0,     "quantise MODEL at load: q8_0 or q4_k (default: as stored)"},
    {OPTION(kv_type),      FIELD_STRING, 0, 0, 0,     "the KV cache's type in all checks: f16 (default) or q8_0"},
    {OPTION(fast_prefill), FIELD_BOOL,   0, 0, 1,     "check the kernels that this flag turns on"},
    {FLAG(synthetic),      FIELD_STRING, 0, 0, 0,     CLI_SYNTHETIC_HELP},
    {FLAG(prompt_tokens),  FIELD_INT,    8, 1, 16384, "the length of the prompt that MODEL is checked on"},
    {0},
};
/* clang-format on */

/* ---- Results ---- */

static void print_departure(const struct doctor_result *r) {
    const struct doctor_call *c = &r->first_failed;
    const struct probe_finding *f = &c->finding;
    printf("  %d of %d calls depart from the reference. The first is %s", r->n_failed, r->n_calls,
           f->op);
    if (c->layer >= 0) printf(" in layer %d", c->layer);
    printf(" (%s", c->block);
    if (c->weights) printf(", %s weights", c->weights);
    printf("), in a step of %d row%s:\n  ", c->n_rows, c->n_rows == 1 ? "" : "s");
    if (f->column == PROBE_TOKEN) {
        printf("sample %d is token %.0f, not %.0f\n", f->row, f->got, f->wanted);
        return;
    }
    if (f->column == PROBE_LOGPROB)
        printf("a logprob of sample %d", f->row);
    else
        printf("row %d, column %d", f->row, f->column);
    if (isfinite(f->wanted))
        printf(" is %.6g, not %.6g: an error of %.1e, where %.1e is allowed\n", f->got, f->wanted,
               f->error, f->tolerance);
    else
        printf(" is not finite on the reference itself, so suspect the model's weights\n");
}

static void print_ops(const struct doctor_result *r) {
    printf("  %-16s %-8s %-8s %s\n", "op", "error", "allowed", "where");
    for (const struct doctor_call *c = r->worst; c < r->worst + r->n_ops; c++) {
        printf("  %-16s %-8.1e %-8.1e ", c->finding.op, c->finding.error, c->finding.tolerance);
        if (c->layer >= 0) printf("layer %d, ", c->layer);
        printf("%s%s\n", c->block, probe_passed(&c->finding) ? "" : "  FAILED");
    }
}

/* ---- Checks ---- */

/* Adds the device to `failed` if it is wrong, or cannot run the checks. */
static void check_kernels(struct buf *failed, const char *device, struct pawl_options options) {
    printf("%-11s ", device);
    fflush(stdout); /* so that a crash or a hang shows whose it is */
    options.device = device;
    struct doctor_result result;
    struct pawl_error err;
    const double started_ms = clock_ms();
    const bool ran = doctor_check_kernels(&result, backend_create, &options, &err);
    if (ran && !result.n_failed) {
        printf("ok: %d calls of %d ops, in %.1f s\n", result.n_calls, result.n_ops,
               (clock_ms() - started_ms) / 1000);
        return;
    }
    buf_printf(failed, "%sthe kernels of %s", failed->n_bytes ? ", " : "", device);
    printf("FAILED%s%s\n", ran ? "" : ": ", ran ? "" : err.message);
    if (result.n_failed) print_departure(&result);
}

static void check_all_kernels(struct buf *failed, struct pawl_options options) {
    const struct cuda_survey *survey = cuda_survey();
    char device[32];
    for (int i = 0; i < survey->n_devices; i++) {
        snprintf(device, sizeof device, "cuda:%d", i);
        if (survey->devices[i].usable) check_kernels(failed, device, options);
    }
    for (int i = 0; cpu_isa_name(i); i++) {
        snprintf(device, sizeof device, "cpu:%s", cpu_isa_name(i));
        check_kernels(failed, device, options);
    }
    if (survey->first_usable < 0 && !cpu_isa_name(0)) puts("none: only the reference runs here");
}

static bool check_model(struct buf *failed, const struct cli_call *call, int n_prompt_tokens,
                        struct pawl_error *err) {
    struct doctor_pair pair = {0};
    struct doctor_result result;
    printf("\nThe model against the reference, on %d random token%s and one more\n",
           n_prompt_tokens, n_prompt_tokens == 1 ? "" : "s");
    fflush(stdout);
    const bool ran = doctor_open_pair(&pair, &call->options, n_prompt_tokens, err) &&
                     doctor_check_model(&result, &pair, err);
    if (ran) {
        const char *device = pair.device.info.device;
        if (result.n_failed) {
            buf_printf(failed, "%sthe model on %s", failed->n_bytes ? ", " : "", device);
            printf("%-11s FAILED\n", device);
            print_departure(&result);
        } else {
            printf("%-11s ok: %d calls\n", device, result.n_calls);
        }
        print_ops(&result);
    }
    doctor_close_pair(&pair);
    return ran;
}

static bool examine(const struct cli_call *call, struct pawl_error *err) {
    const struct doctor_flags *flags = call->flags;
    struct buf failed = {0};
    puts("\nKernels against the reference");
    if (call->options.device)
        check_kernels(&failed, call->options.device, call->options);
    else
        check_all_kernels(&failed, call->options);
    bool ok = !call->arguments[0] || check_model(&failed, call, flags->prompt_tokens, err);
    ok = ok && buf_check(&failed, err);
    if (ok && failed.n_bytes)
        ok = error_set(err, PAWL_FAILED, "the checks failed: %s", failed.data);
    buf_free(&failed);
    return ok;
}

/* A wrong call is refused before anything is printed. A device that was named and cannot be used is
 * reported after the survey, which may show why. */
static bool doctor(const struct cli_call *given, struct pawl_error *err) {
    const struct doctor_flags *flags = given->flags;
    struct cli_call call = *given;
    call.options = flags->options;
    call.options.size = sizeof call.options;
    if (!cli_take_synthetic(&call, flags->synthetic, err)) return false;
    const bool is_usable = pawl_options_check(&call.options, err);
    if (!is_usable && err->status == PAWL_BAD_INPUT) return false;

    survey_print();
    fflush(stdout);
    if (!is_usable && call.options.device) return false;
    char *path = NULL;
    if (call.arguments[0] && !flags->synthetic) {
        call.options.model = path = cli_resolve_model(call.arguments[0], false, err);
        if (!path) return false;
    }
    const bool ok = examine(&call, err);
    fflush(stdout); /* before the error */
    mem_free(path);
    return ok;
}

const struct cli_command cli_doctor = {
    .name = "doctor",
    .arguments = {"[MODEL]"},
    .summary = "report devices and libraries, and check that they compute correctly",
    .description =
        "Describes the processor, the NVIDIA driver, the GPUs and the optional libraries, and\n"
        "checks the kernels of each usable device against the reference. Given MODEL, it also\n"
        "runs that on both, and names the first op and layer where the device departs.\n",
    .flags = fields,
    .flags_bytes = sizeof(struct doctor_flags),
    .run = doctor,
};
