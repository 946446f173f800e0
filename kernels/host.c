#include "kernels/host.h"

#include "base/mem.h"
#include "base/util.h"

#include <math.h>
#include <string.h>

enum { CACHE_LINE_BYTES = 64 };

void *region_take(struct region *r, size_t n_bytes) {
    void *piece = r->base ? r->base + r->n_bytes : NULL;
    r->n_bytes += round_up_size(n_bytes, CACHE_LINE_BYTES);
    return piece;
}

static bool region_map(struct region *r, struct pawl_error *err) {
    r->n_mapped = r->n_bytes;
    r->base = mem_map_huge(r->n_mapped, err);
    return r->base != NULL;
}

static void region_unmap(struct region *r) {
    mem_unmap(r->base, r->n_mapped);
    *r = (struct region){0};
}

struct backend_memory host_measure(struct backend *be) {
    struct host_backend *host = (struct host_backend *)be;
    host->weights.n_bytes = host->scratch.n_bytes = 0;
    host->place(host);
    host->gathered = region_take(&host->scratch, host_gathered_bytes(be));
    return (struct backend_memory){host->weights.n_bytes, host->scratch.n_bytes};
}

bool host_map(struct backend *be, struct pawl_error *err) {
    struct host_backend *host = (struct host_backend *)be;
    host_measure(be);
    host->pool.n_bytes = (size_t)be->pool.n_blocks * be->pool.block_bytes;
    if (!region_map(&host->weights, err) || !region_map(&host->scratch, err) ||
        !region_map(&host->pool, err))
        return false;
    host_measure(be);
    return true;
}

void host_unmap(struct backend *be) {
    struct host_backend *host = (struct host_backend *)be;
    region_unmap(&host->weights);
    region_unmap(&host->scratch);
    region_unmap(&host->pool);
}

void host_submit(struct backend *be, forward_fn *forward, const void *model) { forward(be, model); }

bool host_wait(struct backend *be, struct pawl_error *err) {
    return link_status(be->options.link, err); /* the step ran within submit; no other op fails */
}

void host_write_pool(struct backend *be, size_t offset, const void *bytes, size_t n_bytes) {
    memcpy(((struct host_backend *)be)->pool.base + offset, bytes, n_bytes);
}

bool host_read_pool(struct backend *be, void *bytes, size_t offset, size_t n_bytes) {
    memcpy(bytes, ((struct host_backend *)be)->pool.base + offset, n_bytes);
    return true;
}

void host_copy_block(struct backend *be, int32_t to, int32_t from) {
    const size_t n_bytes = be->pool.block_bytes;
    char *base = (char *)((struct host_backend *)be)->pool.base;
    memcpy(base + (size_t)to * n_bytes, base + (size_t)from * n_bytes, n_bytes);
}

void host_rope_angles(float *angles, int position, const struct vector *frequency) {
    for (int i = 0; i < frequency->n_values; i++) {
        const float angle = (float)position * frequency->values[i];
        angles[i] = cosf(angle);
        angles[frequency->n_values + i] = sinf(angle);
    }
}

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/* Leaves what the choice went by as the weights. Returns whether all of that was a number. */
static bool choose(struct pick *picks, const float *scores, const struct experts *e) {
    const int n_used = e->routing->n_used;
    bool is_number = true;
    for (int expert = 0; expert < e->routing->n_experts; expert++) {
        float key = scores[expert];
        if (e->sigmoid) key = sigmoid(key) + (e->bias ? e->bias->values[expert] : 0);
        is_number &= !isnan(key);
        int at = min_int(expert, n_used);
        for (; at > 0 && key > picks[at - 1].weight; at--)
            if (at < n_used) picks[at] = picks[at - 1];
        if (at < n_used) picks[at] = (struct pick){expert, key};
    }
    return is_number;
}

void host_route(struct pick *picks, const float *scores, const struct experts *e) {
    const struct routing *r = e->routing;
    const bool is_number = choose(picks, scores, e);
    const float largest = picks[0].weight;
    float sum = 0;
    for (struct pick *p = picks; p < picks + r->n_used; p++) {
        p->weight = e->sigmoid ? sigmoid(scores[p->expert]) : expf(p->weight - largest);
        sum += p->weight;
    }
    if (!e->normalised) {
        sum = e->sigmoid ? 1 : 0;
        for (int i = 0; i < r->n_experts && !e->sigmoid; i++) sum += expf(scores[i] - largest);
    }
    const float factor = is_number ? e->scale / (sum + 1e-20f) : NAN;
    for (int i = 0; i < r->n_used; i++)
        picks[i] = (struct pick){picks[i].expert - r->held.first, picks[i].weight * factor};
}

void host_edit_logits(float *logits, const struct batch *batch, const struct batch_sample *sample) {
    for (int i = 0; i < sample->n_edits; i++) {
        const struct batch_edit *edit = &batch->edits[sample->first_edit + i];
        const float logit = logits[edit->token];
        logits[edit->token] =
            (logit > 0 ? logit / edit->penalty : logit * edit->penalty) + edit->add;
    }
}
