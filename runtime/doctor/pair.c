/* pair.c: the check of a given model, which is loaded twice. */
#include "base/field.h"
#include "base/machine.h"
#include "base/util.h"
#include "runtime/doctor/trial.h"

static bool too_large(const struct setup *reference, struct pawl_error *err) {
    const uint64_t n_parameters = reference->model->n_parameters;
    return error_set(err, PAWL_NO_MEMORY,
                     "the model is too large to check against the reference, which holds weights "
                     "as F32 whatever their type: they need %s beside the device's own, and %s is "
                     "free; check a smaller model of the family",
                     format_size(n_parameters * sizeof(float)).text,
                     format_size(machine_free_bytes()).text);
}

bool doctor_open_pair(struct doctor_pair *pair, const struct pawl_options *options,
                      int n_prompt_tokens, struct pawl_error *err) {
    struct pawl_options opt = *options;
    opt.chunk = pair->n_prompt_tokens = n_prompt_tokens;
    opt.context = n_prompt_tokens + 1;
    opt.max_batch = 1;
    opt.draft = "none";
    struct pawl_options plain = opt;
    plain.device = "reference";
    plain.fast_prefill = false;

    struct setup *reference = &pair->reference;
    if (!setup_open(reference, &plain, err))
        return err->status == PAWL_NO_MEMORY && reference->model && too_large(reference, err);
    if (!setup_open(&pair->device, &opt, err)) return false;
    pair->device.backend->options.replay = false;
    if (!setup_load(&pair->device, err)) return false;
    if (reference->info.weight_bytes + reference->info.scratch_bytes > machine_free_bytes())
        return too_large(reference, err);
    return setup_load(reference, err);
}

void doctor_close_pair(struct doctor_pair *pair) {
    setup_close(&pair->device);
    setup_close(&pair->reference);
}

bool doctor_check_model(struct doctor_result *out, const struct doctor_pair *pair,
                        struct pawl_error *err) {
    const int steps[][TRIAL_SEQS] = {{pair->n_prompt_tokens, 0}, {1, 0}};
    const struct trial trial = {.device = {pair->device.backend, pair->device.model},
                                .reference = {pair->reference.backend, pair->reference.model},
                                .steps = steps,
                                .n_steps = COUNT_OF(steps)};
    *out = (struct doctor_result){0};
    return trial_run(out, &trial, err);
}
