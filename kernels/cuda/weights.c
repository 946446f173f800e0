/* Streaming the weights to the GPU. All threads pack strips into one pinned buffer while the other
 * is on its way, so the host never holds more than the two. */
#include "base/mem.h"
#include "kernels/cpu/threads.h"
#include "kernels/cuda/internal.h"

#include <stdatomic.h>
#include <string.h>

enum { BUFFER_BYTES = 32 << 20, ARRAY_ALIGNMENT = 256 };

static struct strips strips_of(const struct matrix *m, const struct segment *s) {
    return strips_describe(s->layout, s->n_rows, m->n_cols);
}

static int n_strips(const struct strips *w) { return ceil_div(w->n_rows, STRIP_ROWS); }

static size_t strip_bytes(const struct strips *w) {
    return strips_record_bytes(w, 1) + strips_second_bytes(w, 1);
}

static size_t record_array_bytes(const struct strips *w) {
    return round_up_size(strips_record_bytes(w, n_strips(w)), ARRAY_ALIGNMENT);
}

static size_t segment_bytes(const struct strips *w) {
    return record_array_bytes(w) +
           round_up_size(strips_second_bytes(w, n_strips(w)), ARRAY_ALIGNMENT);
}

size_t cuda_weight_bytes(const struct backend *be) {
    size_t n_bytes = 0;
    for (const struct matrix *m = be->matrices; m; m = m->next) {
        for (const struct segment *s = m->segments; s < m->segments + m->n_segments; s++) {
            const struct strips w = strips_of(m, s);
            n_bytes += segment_bytes(&w);
        }
    }
    return n_bytes;
}

struct streamer {
    struct gpu *gpu;
    struct threads *threads;
    char *rows; /* room for one on each thread */
    size_t row_bytes, buffer_bytes;
    struct {
        uint8_t *at;
        CUevent sent;
    } buffers[2];
    int turn;
};

/* A run of a segment's strips, in a buffer. */
struct pack_job {
    const struct streamer *streamer;
    const struct weight_source *source;
    struct strips to;
    int first_row;
    atomic_bool *too_large;
};

static void pack_strip(const void *arg, int strip, int thread) {
    const struct pack_job *job = arg;
    const struct weight_source *source = job->source;
    const struct strips *to = &job->to;
    const struct weight_row row =
        weight_row_at(job->streamer->rows + (size_t)thread * job->streamer->row_bytes,
                      weight_source_room(source));
    memset(to->records + strips_record_bytes(to, strip), 0, strips_record_bytes(to, 1));
    memset(to->seconds + strips_second_bytes(to, strip), 0, strips_second_bytes(to, 1));
    for (int i = strip * STRIP_ROWS; i < min_int((strip + 1) * STRIP_ROWS, to->n_rows); i++) {
        source->read(source, job->first_row + i, &row);
        if (!strips_write_row(to, i, &row, source->layout, source->n_cols)) *job->too_large = true;
    }
}

static void send_strips(struct streamer *s, const struct strips *w,
                        const struct weight_source *source, int first, int n) {
    struct gpu *g = s->gpu;
    s->turn = !s->turn;
    if (!GPU_CALL(g, cuEventSynchronize, s->buffers[s->turn].sent)) return;

    atomic_bool too_large = false;
    struct pack_job job = {s, source, *w, first * STRIP_ROWS, &too_large};
    job.to.n_rows = min_int(n * STRIP_ROWS, w->n_rows - job.first_row);
    job.to.records = s->buffers[s->turn].at;
    job.to.seconds = job.to.records + strips_record_bytes(w, n);
    threads_run(s->threads, pack_strip, &job, n);
    if (source->done) source->done(source, job.first_row, job.to.n_rows);
    if (too_large)
        (void)gpu_fail(g, PAWL_BAD_MODEL,
                       "a [%d, %d] matrix has a weight beyond 65504, or a scale that allows "
                       "one, which cuda cannot hold; use --device cpu",
                       source->n_rows, source->n_cols);

    gpu_upload(g, w->records + strips_record_bytes(w, first), job.to.records,
               strips_record_bytes(w, n));
    gpu_upload(g, w->seconds + strips_second_bytes(w, first), job.to.seconds,
               strips_second_bytes(w, n));
    (void)GPU_CALL(g, cuEventRecord, s->buffers[s->turn].sent, g->stream);
}

/* Returns the address after the segment. */
static uint8_t *send_segment(struct streamer *s, struct arena *declared, const struct matrix *m,
                             struct segment *segment, uint8_t *at) {
    struct strips *w = arena_array(declared, 1, sizeof *w, &s->gpu->error);
    s->gpu->failed = !w;
    if (!w) return NULL;
    *w = strips_of(m, segment);
    w->records = at;
    w->seconds = at + record_array_bytes(w);
    segment->data = w;
    const int per_buffer = (int)(s->buffer_bytes / strip_bytes(w));
    for (int first = 0; first < n_strips(w); first += per_buffer)
        send_strips(s, w, segment->source, first, min_int(per_buffer, n_strips(w) - first));
    return at + segment_bytes(w);
}

static void open_streamer(struct streamer *s, const struct backend *be) {
    struct gpu *g = s->gpu;
    for (const struct matrix *m = be->matrices; m; m = m->next) {
        for (int i = 0; i < m->n_segments; i++) {
            const int n_cols = weight_source_room(m->segments[i].source);
            s->row_bytes = max_size(s->row_bytes, round_up_size(weight_row_bytes(n_cols), 64));
            const struct strips w = strips_of(m, &m->segments[i]);
            const size_t wanted =
                max_size(min_size(segment_bytes(&w), BUFFER_BYTES), strip_bytes(&w));
            s->buffer_bytes = max_size(s->buffer_bytes, wanted);
        }
    }
    for (int i = 0; i < 2; i++) {
        s->buffers[i].at = gpu_alloc_pinned(g, s->buffer_bytes);
        s->buffers[i].sent = gpu_event(g);
    }
    if (g->failed) return;
    s->rows = mem_array((size_t)be->options.n_threads, s->row_bytes, &g->error);
    s->threads = s->rows ? threads_create(be->options.n_threads, &g->error) : NULL;
    g->failed = !s->threads;
}

static void close_streamer(struct streamer *s) {
    gpu_wait(s->gpu);
    for (int i = 0; i < 2; i++) {
        gpu_event_destroy(s->buffers[i].sent);
        gpu_free_pinned(s->gpu, s->buffers[i].at);
    }
    threads_destroy(s->threads);
    mem_free(s->rows);
}

void cuda_load_weights(struct cuda *c) {
    if (!c->be.matrices) return;
    struct streamer s = {.gpu = &c->gpu};
    uint8_t *at = gpu_alloc(&c->gpu, cuda_weight_bytes(&c->be));
    open_streamer(&s, &c->be);
    for (struct matrix *m = c->be.matrices; m; m = m->next)
        for (int i = 0; i < m->n_segments && !c->gpu.failed; i++)
            at = send_segment(&s, &c->be.declared, m, &m->segments[i], at);
    close_streamer(&s);
}
