/* Files that pawl writes and reads again. An input is such a file. */
#include "bench/cost/cost_model.h"
#include "bench/kernels/saved.h"
#include "runtime/tuning.h"
#include "tests/fuzz/others.h"

#include <math.h>

/* With the trained model's matrices. */
static struct backend *declared_backend(void) {
    static struct backend *be;
    static struct checkpoint *volatile checkpoint; /* so that the leak checker finds these two */
    static struct model *volatile model;
    if (model) return be;
    struct pawl_error err;
    be = backend_create(&(struct backend_options){.n_threads = 1, .max_rows = 64, .device = "cpu"},
                        &err);
    if (!be) /* the processor has no kernels */
        be = backend_create(&(struct backend_options){.max_rows = 64, .device = "reference"}, &err);
    REQUIRE(be && (checkpoint = checkpoint_open(FUZZ_MODEL, &err)));
    REQUIRE((model = model_create(be, checkpoint, QUANT_Q8_0, &err)));
    return be;
}

/* The first DEVICE in the file stands for this machine. */
void fuzz_tuning(struct bytes input) {
    struct backend *be = declared_backend();
    struct buf file = {0};
    const char *mark = memmem(input.data, input.n, "DEVICE", strlen("DEVICE"));
    const size_t n_before = mark ? (size_t)(mark - input.data) : input.n;
    buf_add(&file, input.data, n_before);
    if (mark) {
        buf_add_string(&file, tuning_device_key(be).text);
        buf_add(&file, mark + strlen("DEVICE"), input.n - n_before - strlen("DEVICE"));
    }
    const char *path = fuzz_only_file(fuzz_bytes_of(&file));
    const struct tuning_choice choice = {.matrix = be->matrices, .variant = "held"};
    struct pawl_error err = {0};
    int n_choices;
    if (fuzz_succeeded(tuning_apply(&n_choices, be, path, &err), &err))
        REQUIRE(tuning_save(path, be, &choice, 1, &err) &&
                tuning_apply(&n_choices, be, path, &err));
    buf_free(&file);
}

void fuzz_cost_model(struct bytes input) {
    struct pawl_error err = {0};
    struct cost_model *m = cost_model_read(fuzz_only_file(input), &err);
    if (!fuzz_succeeded(m, &err)) return;
    struct step_work work = {.n_samples = 1};
    step_work_add(&work, 4000, 300);
    const double step_ms = cost_model_step_ms(m, &work);
    REQUIRE(step_ms > 0 && isfinite(step_ms + cost_model_draft_ms(m, 3) + cost_model_copy_ms(m, 9) +
                                    cost_model_follow_ms(m, 300)));

    struct pawl_options options;
    struct cost_engine engine;
    pawl_options_init(&options, sizeof options);
    options.max_batch = options.chunk = 0;
    if (fuzz_succeeded(cost_model_engine(&engine, m, &options, 3, &err), &err))
        REQUIRE(engine.n_blocks > 0 && engine.context > 0);
    json_t *description = cost_model_json(m);
    REQUIRE(description && cost_model_summary(m)[0]);
    json_decref(description);
    cost_model_destroy(m);
}

void fuzz_saved_run(struct bytes input) {
    struct saved run;
    struct pawl_error err = {0};
    if (fuzz_succeeded(saved_read(&run, fuzz_only_file(input), &err), &err)) REQUIRE(run.by_name);
    saved_free(&run);
}
