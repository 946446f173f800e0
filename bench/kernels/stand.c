#include "bench/kernels/stand.h"

#include "base/clock.h"
#include "base/machine.h"
#include "base/mem.h"
#include "bench/kernels/check.h"
#include "kernels/cuda/cuda.h"

#include <assert.h>
#include <math.h>

enum {
    ROTATED_CACHES = 4, /* caches are not strictly LRU, and keep a share of a shorter round */
    ASSUMED_CACHE_BYTES = 32 << 20,
    MOST_CALLS = 1 << 14, /* in a step, unless there are more copies */
};

struct stand {
    struct stand_options options;
    struct backend *empty; /* which also keeps a GPU started between cases */
    struct kernel_case mounted;
    struct mount mount;
    int next_copy;
    uint64_t n_steps;
    bool has_run; /* since it was mounted, so states and inputs have moved on */
    bool found_fault;
};

bool stand_is_gpu(const struct stand *s) { return strcmp(s->empty->name, "cuda") == 0; }

size_t stand_past_cache_bytes(const struct stand *s) {
    if (s->empty->is_simulated) return 1; /* it has no cache */
    const size_t n_bytes = stand_is_gpu(s) ? cuda_cache_bytes(s->empty) : machine_cache_bytes();
    return ROTATED_CACHES * (n_bytes ? n_bytes : ASSUMED_CACHE_BYTES);
}

struct stand *stand_create(const struct stand_options *options, struct pawl_error *err) {
    struct stand *s = mem_zalloc(sizeof *s, err);
    if (!s) return NULL;
    s->options = *options;
    s->options.backend.replay = false;
    if (!options->create) s->options.create = backend_create;
    s->empty = s->options.create(&s->options.backend, err);
    if (!s->empty) {
        stand_destroy(s);
        return NULL;
    }
    if (!options->rotate_bytes) s->options.rotate_bytes = stand_past_cache_bytes(s);
    return s;
}

void stand_destroy(struct stand *s) {
    if (!s) return;
    mount_close(&s->mount);
    backend_destroy(s->empty);
    mem_free(s);
}

struct backend *stand_backend(const struct stand *s) {
    return s->empty;
}
size_t stand_rotate_bytes(const struct stand *s) { return s->options.rotate_bytes; }
bool stand_found_fault(const struct stand *s) { return s->found_fault; }

bool stand_mount(struct stand *s, const struct kernel_case *c, struct pawl_error *err) {
    assert(case_rows(c) <= s->options.backend.max_rows);
    const bool keeps_weights = s->mount.be && case_multiplies(c) && case_same_shape(c, &s->mounted);
    s->mounted = *c;
    s->has_run = s->found_fault = false;
    if (keeps_weights) {
        s->mount.c.batch = c->batch;
        return mount_reset(&s->mount, err);
    }
    mount_close(&s->mount);
    s->next_copy = 0;
    struct backend_options options = s->options.backend;
    if (case_has_pages(c)) options.max_rows = max_int(options.max_rows, MOUNT_FILL_ROWS);
    struct backend *be = s->options.create(&options, err);
    if (be && mount_open(&s->mount, be, c, s->options.rotate_bytes, NULL, err)) return true;
    mount_close(&s->mount);
    return false;
}

/* ---- Variants ---- */

static const struct variant *variant_at(const struct backend *be, int index) {
    return be->ops->matmul_variant ? be->ops->matmul_variant(be, index) : NULL;
}

static bool suits(const struct stand *s, int variant, int n_rows) {
    const struct mount *m = &s->mount;
    return variant_at(m->be, variant)->suits(m->be, m->copies->matrix, n_rows);
}

int stand_variants(const struct stand *s, int variants[STAND_MAX_VARIANTS]) {
    int n = 0;
    variants[n++] = STAND_DEFAULT;
    for (int i = 0; case_multiplies(&s->mounted) && variant_at(s->mount.be, i); i++) {
        if (!suits(s, i, case_rows(&s->mounted))) continue;
        assert(n < STAND_MAX_VARIANTS);
        variants[n++] = i;
    }
    return n;
}

const char *stand_variant_name(const struct stand *s, int variant) {
    const struct variant *v = variant == STAND_DEFAULT ? NULL : variant_at(s->empty, variant);
    return variant == STAND_DEFAULT ? "default" : v ? v->name : NULL;
}

/* For every class that it suits, since a back end may pad a step's rows or slice them. */
static struct choices choices_of(const struct stand *s, int variant) {
    struct choices choices = {0};
    for (int c = 0; c < N_ROW_CLASSES && variant != STAND_DEFAULT; c++)
        if (suits(s, variant, row_class_least(c))) choices.by_class[c] = (uint8_t)(variant + 1);
    return choices;
}

bool stand_check(struct stand *s, const int *variants, int n_variants, struct pawl_error *err) {
    struct mount *m = &s->mount;
    struct check_variant others[STAND_MAX_VARIANTS];
    int n_others = 0;
    for (int i = 0; i < n_variants; i++)
        if (variants[i] != STAND_DEFAULT)
            others[n_others++] = (struct check_variant){stand_variant_name(s, variants[i]),
                                                        choices_of(s, variants[i])};
    s->found_fault = false;
    if (s->has_run && !mount_reset(m, err)) return false;
    s->has_run = true;
    return (check_against_reference(m, &s->found_fault, err) &&
            check_variants(m, others, n_others, &s->found_fault, err) && mount_reset(m, err)) ||
           error_context(err, "%s", case_name(&s->mounted).text);
}

/* ---- Timing ---- */

/* A GPU replays a recording, as the engine does, and knows it by the address of its calls. So calls
 * are never changed or reused there, and go round all the copies a whole number of times. */
static struct mount_calls *plan_calls(struct stand *s, int variant, double n_wanted,
                                      struct pawl_error *err) {
    struct mount *m = &s->mount;
    struct mount_calls *calls = arena_array(&m->memory, 1, sizeof *calls, err);
    if (!calls) return NULL;
    /* A second round of embed in one step would look up the same rows. */
    const int most = m->c.op == CASE_EMBED ? m->n_copies : MOST_CALLS;
    const int n_calls = (int)fmax(1, fmin(most, ceil(n_wanted)));
    *calls = (struct mount_calls){m, m->c.op, choices_of(s, variant),
                                  .n_calls = round_up(n_calls, stand_is_gpu(s) ? m->n_copies : 1)};
    return calls;
}

static bool time_calls(double *us, struct stand *s, struct mount_calls *calls,
                       struct pawl_error *err) {
    struct mount *m = &s->mount;
    if (m->c.op == CASE_EMBED) mount_draw_tokens(m, ++s->n_steps);
    if (!stand_is_gpu(s)) {
        calls->first_copy = s->next_copy;
        s->next_copy = (s->next_copy + calls->n_calls) % m->n_copies;
    }
    struct backend *be = m->be;
    be->options.replay = true;
    const double start_ms = clock_ms();
    if (be->ops->mark) be->ops->mark(be, 0);
    backend_submit(be, &m->batch, mount_forward, calls);
    if (be->ops->mark) be->ops->mark(be, 1);
    const bool ok = backend_wait(be, err);
    const double ms = be->ops->mark ? be->ops->marked_ms(be, 0, 1) : clock_ms() - start_ms;
    be->options.replay = false;
    *us = fmax(ms, 1e-6) * 1e3 / calls->n_calls;
    return ok;
}

/* Finds how many calls fill a sample. This is the warm-up too, and has a GPU record the calls. */
static struct mount_calls *calibrate(struct stand *s, int variant, double sample_ms,
                                     struct pawl_error *err) {
    struct mount_calls *calls = NULL;
    double us = INFINITY;
    for (int round = 0; round < 3 && (!calls || calls->n_calls * us < 0.8e3 * sample_ms); round++) {
        calls = plan_calls(s, variant, 1e3 * sample_ms / us, err);
        if (!calls || !time_calls(&us, s, calls, err)) return NULL;
        if (stand_is_gpu(s) && !time_calls(&us, s, calls, err)) return NULL;
    }
    return calls;
}

bool stand_time(struct timing *out, struct stand *s, const int *variants, int n_variants,
                const struct stand_plan *plan, struct pawl_error *err) {
    assert(plan->n_samples <= TIMING_MAX_SAMPLES && n_variants <= STAND_MAX_VARIANTS);
    struct mount_calls *calls[STAND_MAX_VARIANTS];
    s->has_run = true;
    for (int i = 0; i < n_variants; i++) {
        calls[i] = calibrate(s, variants[i], plan->sample_ms, err);
        if (!calls[i]) return false;
        out[i].n_samples = plan->n_samples;
    }
    for (int round = 0; round < plan->n_samples; round++) {
        for (int turn = 0; turn < n_variants; turn++) {
            const int i = (round + turn) % n_variants; /* so that none is always first */
            if (!time_calls(&out[i].us[round], s, calls[i], err)) return false;
        }
    }
    return true;
}

bool stand_call_once(struct stand *s, int variant, struct pawl_error *err) {
    s->has_run = true;
    const struct mount_calls one = {&s->mount, s->mounted.op, choices_of(s, variant), .n_calls = 1};
    return mount_run(&one, err);
}
