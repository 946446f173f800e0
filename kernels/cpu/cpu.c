/* The CPU back end's set-up: choosing kernels, placing buffers, and packing the weights. */
#include "kernels/cpu/cpu.h"

#include "base/mem.h"
#include "kernels/cpu/internal.h"
#include "kernels/cpu/scalar_ops.h"

#include <string.h>

enum { LOAD_TASK_ROWS = 4 * PANEL_ROWS, ROWS_PER_READING = 12 };

/* ---- Memory ---- */

/* Headers such as struct packed are placed like the buffers that they describe. */
static void *place_copy(struct region *r, const void *header, size_t n_bytes) {
    void *placed = region_take(r, n_bytes);
    return placed ? memcpy(placed, header, n_bytes) : NULL;
}

static struct input place_input(struct host_backend *host, int width, int max_rows, bool int8,
                                bool floats) {
    struct input x = {.n_blocks = width / LAYOUT_BLOCK};
    const size_t n_blocks = (size_t)x.n_blocks * (size_t)max_rows;
    if (int8) x.int8 = region_take(&host->scratch, n_blocks * sizeof *x.int8);
    if (floats) x.floats = region_take(&host->scratch, n_blocks * sizeof *x.floats);
    return x;
}

static bool has_weights(const struct backend *be, int n_cols, bool integer) {
    for (const struct matrix *m = be->matrices; m; m = m->next)
        for (int i = 0; i < m->n_segments && m->n_cols == n_cols; i++)
            if (layout_is_integer(m->segments[i].layout) == integer) return true;
    return false;
}

/* In the forms that the weights of its width call for. */
static struct input place_read_input(struct host_backend *host, int width, int max_rows) {
    const bool int8 = has_weights(&host->be, width, true);
    return place_input(host, width, max_rows, int8, !int8 || has_weights(&host->be, width, false));
}

static void *place_tensor(struct host_backend *host, const struct tensor *t) {
    const int max_rows = host->be.options.max_rows;
    if (t->use == TENSOR_PLAIN)
        return region_take(&host->scratch,
                           (size_t)max_rows * plain_stride(t->width) * sizeof(float));
    const struct input x = place_read_input(host, t->width, max_rows);
    return place_copy(&host->scratch, &x, sizeof x);
}

static void *place_routing(struct host_backend *host, const struct routing *r) {
    struct region *scratch = &host->scratch;
    const int max_rows = host->be.options.max_rows, n_threads = host->be.options.n_threads;
    const size_t n_picks = (size_t)max_rows * (size_t)r->n_used;
    struct routes s;
    s.picks = region_take(scratch, n_picks * sizeof *s.picks);
    s.order = region_take(scratch, n_picks * sizeof *s.order);
    s.bands = region_take(scratch, (size_t)most_expert_bands(r, max_rows) * sizeof *s.bands);
    s.gathered = place_read_input(host, r->width, n_threads * BAND_ROWS);
    s.gathered_band = region_take(scratch, (size_t)n_threads * sizeof *s.gathered_band);
    s.inside = place_read_input(host, r->expert_width, (int)n_picks);
    s.outputs = region_take(scratch, n_picks * plain_stride(r->width) * sizeof *s.outputs);
    return place_copy(scratch, &s, sizeof s);
}

static void place(struct host_backend *host) {
    struct cpu *cpu = (struct cpu *)host;
    int most_cols = 0, most_read_cols = 0;
    for (struct matrix *m = host->be.matrices; m; m = m->next) {
        for (struct segment *s = m->segments; s < m->segments + m->n_segments; s++) {
            struct packed p = packed_describe(cpu->isa->style, s->layout, s->n_rows, m->n_cols);
            p.data = region_take(&host->weights, packed_bytes(&p));
            s->data = place_copy(&host->scratch, &p, sizeof p);
            most_read_cols = max_int(most_read_cols, weight_source_room(s->source));
        }
        most_cols = max_int(most_cols, m->n_cols);
    }
    for (struct tensor *t = host->be.tensors; t; t = t->next) t->data = place_tensor(host, t);
    for (struct routing *r = host->be.routings; r; r = r->next) r->data = place_routing(host, r);

    const size_t logit_bytes = plain_stride(backend_most_outputs(&host->be)) * sizeof(float);
    cpu->thread_scratch_bytes = round_up_size(
        max_size(KERNEL_SCRATCH_BYTES, max_size(2 * logit_bytes, weight_row_bytes(most_read_cols))),
        64);
    cpu->thread_scratch =
        region_take(&host->scratch, (size_t)host->be.options.n_threads * cpu->thread_scratch_bytes);
    cpu->sampled = place_input(host, most_cols, SAMPLE_ROWS, true, true);
    cpu->logits = region_take(&host->scratch, SAMPLE_ROWS * logit_bytes);
    cpu->shared_scratch = region_take(&host->scratch, SHARED_SCRATCH_BYTES);
}

struct load_job {
    const struct cpu *cpu;
    const struct segment *segment;
};

static void load_task(const void *arg, int task, int thread) {
    const struct load_job *job = arg;
    const struct weight_source *source = job->segment->source;
    const struct weight_row row =
        weight_row_at(cpu_scratch(job->cpu, thread), weight_source_room(source));
    const int first = task * LOAD_TASK_ROWS, n = min_int(LOAD_TASK_ROWS, source->n_rows - first);
    for (int i = first; i < first + n; i++) {
        source->read(source, i, &row);
        packed_write_row(job->segment->data, i, &row);
    }
    if (source->done) source->done(source, first, n);
}

static bool load(struct backend *be, struct pawl_error *err) {
    struct cpu *cpu = (struct cpu *)be;
    cpu->threads = threads_create(be->options.n_threads, err);
    if (!cpu->threads || !host_map(be, err)) return false;
    for (const struct matrix *m = be->matrices; m; m = m->next) {
        for (const struct segment *s = m->segments; s < m->segments + m->n_segments; s++) {
            const struct load_job job = {cpu, s};
            threads_run(cpu->threads, load_task, &job, ceil_div(s->n_rows, LOAD_TASK_ROWS));
            /* Reading a page brings its neighbours back, so let go of the whole once more. */
            if (s->source->done) s->source->done(s->source, 0, s->n_rows);
        }
    }
    return true;
}

static void destroy(struct backend *be) {
    threads_destroy(((struct cpu *)be)->threads);
    host_unmap(be);
    mem_free(be);
}

/* ---- Ceilings ---- */

bool cpu_measure_ceilings(struct cpu_ceilings *out, const struct backend *be, size_t n_bytes,
                          struct pawl_error *err) {
    const int n_threads = be->options.n_threads;
    n_bytes = max_size(n_bytes, (size_t)n_threads << 21);
    struct threads *threads = threads_create(n_threads, err);
    void *memory = threads ? mem_map_huge(n_bytes, err) : NULL;
    if (memory)
        ((const struct cpu *)be)->isa->measure_ceilings(out, threads, n_threads, memory, n_bytes);
    mem_unmap(memory, n_bytes);
    threads_destroy(threads);
    return memory != NULL;
}

/* ---- Choosing kernels ---- */

/* The best instruction set that this processor has, among those called `name` if given. */
static const struct cpu_isa *find_isa(const char *name) {
    const struct cpu_isa *isas[MOST_ISAS];
    const int n_isas = cpu_detect(isas);
    for (int i = 0; i < n_isas; i++)
        if (!name || strcmp(name, isas[i]->name) == 0) return isas[i];
    return NULL;
}

bool cpu_is_supported(void) { return find_isa(NULL) != NULL; }

const char *cpu_isa_name(int index) {
    const struct cpu_isa *isas[MOST_ISAS];
    return index < cpu_detect(isas) ? isas[index]->name : NULL;
}

static bool check_options(const struct backend_options *options, const char *isa,
                          struct pawl_error *err) {
    const char *best = cpu_isa_name(0), *second = cpu_isa_name(1);
    if (!best)
        return error_field(err, "device",
                           "the cpu kernels need AVX2 or NEON with dot product, and this processor "
                           "has neither; the reference device runs anywhere, slowly");
    if (!find_isa(isa))
        return error_field(err, "device", "this processor runs cpu:%s%s%s, but not cpu:%s", best,
                           second ? " and cpu:" : "", second ? second : "", isa);
    if (options->kv_type == KV_F32)
        return error_field(err, "kv_type",
                           "kv_type f32 needs the reference device; cpu has f16 and q8_0");
    return true;
}

struct backend *cpu_create(const struct backend_options *options, const char *isa,
                           struct pawl_error *err) {
    struct cpu *cpu = check_options(options, isa, err) ? mem_zalloc(sizeof *cpu, err) : NULL;
    if (!cpu) return NULL;
    cpu->isa = find_isa(isa);
    cpu->ops = (struct backend_ops){
        .destroy = destroy,
        .measure = host_measure,
        .load = load,
        .submit = host_submit,
        .wait = host_wait,
        .write_pool = host_write_pool,
        .read_pool = host_read_pool,
        .reduce = host_reduce,
        .send = host_send,
        .receive = host_receive,
        .keep = host_keep,
    };
    cpu_add_scalar_ops(&cpu->ops);
    cpu->isa->add_ops(&cpu->ops);
    cpu->host.be = (struct backend){
        .ops = &cpu->ops, .name = "cpu", .detail = cpu->isa->detail, .options = *options};
    cpu->host.be.slice_samples = SAMPLE_ROWS;
    cpu->host.be.rows_per_reading = ROWS_PER_READING;
    cpu->host.place = place;
    cpu->host.stride = plain_stride;
    return &cpu->host.be;
}
