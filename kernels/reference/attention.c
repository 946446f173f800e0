/* Attention over the paged cache. Within a page, a head is [page_tokens, head_size]. */
#include "base/half.h"
#include "kernels/reference/ops.h"

enum half_of_page { KEYS, VALUES };

struct q8_group {
    uint16_t scale;
    int8_t q[KV_GROUP];
};

static void *cached_at(struct backend *be, const struct attention *a, const struct batch_seq *seq,
                       int position, int kv_head, enum half_of_page which) {
    char *head = host_kv_head((struct host_backend *)be, a, seq, position, kv_head);
    const int slot = (int)which * be->pool.page_tokens + position % be->pool.page_tokens;
    return head + (size_t)slot * (size_t)KV_BYTES(be->options.kv_type, a->head_size);
}

static void round_group(struct q8_group *out, const float *x) {
    float largest = 0;
    bool finite = true;
    for (int i = 0; i < KV_GROUP; i++) {
        largest = fmaxf(largest, fabsf(x[i]));
        finite = finite && isfinite(x[i]);
    }
    out->scale = f16_from_float(finite ? fminf(largest / 127, KV_MAX_SCALE) : NAN);
    const float scale = float_from_f16(out->scale), inverse = scale > 0 ? 1 / scale : 0;
    for (int i = 0; i < KV_GROUP; i++)
        out->q[i] = (int8_t)rintf(fminf(fmaxf(x[i] * inverse, -127), 127));
}

static void cache_store(void *cached, enum kv_type type, const float *x, int n) {
    for (int i = 0; i < n; i += type == KV_Q8_0 ? KV_GROUP : 1) {
        if (type == KV_Q8_0)
            round_group((struct q8_group *)cached + i / KV_GROUP, x + i);
        else if (type == KV_F32)
            ((float *)cached)[i] = x[i];
        else
            ((uint16_t *)cached)[i] =
                f16_from_float(fabsf(x[i]) > F16_MAX ? copysignf(F16_MAX, x[i]) : x[i]);
    }
}

static void cache_load(float *x, const void *cached, enum kv_type type, int n) {
    for (int i = 0; i < n; i++) {
        if (type == KV_Q8_0) {
            const struct q8_group *group = (const struct q8_group *)cached + i / KV_GROUP;
            x[i] = (float)group->q[i % KV_GROUP] * float_from_f16(group->scale);
        } else {
            x[i] = type == KV_F32 ? ((const float *)cached)[i]
                                  : float_from_f16(((const uint16_t *)cached)[i]);
        }
    }
}

static int query_stride(const struct attention *a) { return a->head_size * (a->gated ? 2 : 1); }

static void norm_and_rotate(float *x, const struct vector *gain, const float *angles,
                            const struct attention *a) {
    if (gain) reference_norm(x, x, gain->values, a->head_size, a->eps);
    const int half = a->n_rotary / 2;
    for (int i = 0; i < half; i++) {
        const double first = x[i], second = x[half + i], cosine = angles[i],
                     sine = angles[half + i];
        x[i] = (float)(first * cosine - second * sine);
        x[half + i] = (float)(second * cosine + first * sine);
    }
}

void reference_rope_angles(struct backend *be, struct tensor *angles,
                           const struct vector *frequency) {
    for (int t = 0; t < be->batch->n_rows; t++)
        host_rope_angles(reference_row(angles, t), be->batch->positions[t], frequency);
}

void reference_rope_and_cache(struct backend *be, struct tensor *qkv, const struct tensor *angles,
                              const struct attention *a) {
    const struct batch *batch = be->batch;
    for (const struct batch_seq *seq = batch->seqs; seq < batch->seqs + batch->n_seqs; seq++) {
        for (int t = seq->first_row; t < seq->first_row + seq->n_rows; t++) {
            float *x = reference_row(qkv, t);
            for (int h = 0; h < a->n_heads; h++, x += query_stride(a))
                norm_and_rotate(x, a->q_gain, reference_row(angles, t), a);
            for (int h = 0; h < a->n_kv_heads; h++, x += a->head_size) {
                norm_and_rotate(x, a->k_gain, reference_row(angles, t), a);
                cache_store(cached_at(be, a, seq, batch->positions[t], h, KEYS),
                            be->options.kv_type, x, a->head_size);
                cache_store(cached_at(be, a, seq, batch->positions[t], h, VALUES),
                            be->options.kv_type, x + a->n_kv_heads * a->head_size, a->head_size);
            }
        }
    }
}

static double score(struct backend *be, const struct attention *a, const struct batch_seq *seq,
                    const float *q, int position, int kv_head) {
    float k[BACKEND_MAX_HEAD];
    cache_load(k, cached_at(be, a, seq, position, kv_head, KEYS), be->options.kv_type,
               a->head_size);
    return reference_dot(q, k, a->head_size) * attention_scale(a);
}

static void attend(float *y, struct backend *be, const struct attention *a,
                   const struct batch_seq *seq, const float *q, int position, int kv_head) {
    double largest = -INFINITY, total = 0, sum[BACKEND_MAX_HEAD] = {0};
    for (int p = 0; p <= position; p++) largest = fmax(largest, score(be, a, seq, q, p, kv_head));
    for (int p = 0; p <= position; p++) {
        float v[BACKEND_MAX_HEAD];
        cache_load(v, cached_at(be, a, seq, p, kv_head, VALUES), be->options.kv_type, a->head_size);
        const double weight = exp(score(be, a, seq, q, p, kv_head) - largest);
        for (int i = 0; i < a->head_size; i++) sum[i] += weight * v[i];
        total += weight;
    }
    for (int i = 0; i < a->head_size; i++)
        y[i] = (float)(sum[i] / total * (a->gated ? reference_sigmoid(q[a->head_size + i]) : 1));
}

void reference_attention(struct backend *be, struct tensor *y, const struct tensor *qkv,
                         const struct attention *a) {
    const struct batch *batch = be->batch;
    for (const struct batch_seq *seq = batch->seqs; seq < batch->seqs + batch->n_seqs; seq++)
        for (int t = seq->first_row; t < seq->first_row + seq->n_rows; t++)
            for (int h = 0; h < a->n_heads; h++)
                attend(reference_row(y, t) + h * a->head_size, be, a, seq,
                       reference_row(qkv, t) + h * query_stride(a), batch->positions[t],
                       h / (a->n_heads / a->n_kv_heads));
}
