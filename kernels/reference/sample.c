/* Sampling by the book: sort the whole vocabulary, cut it, and pick. */
#include "base/clock.h"
#include "kernels/noise.h"
#include "kernels/reference/ops.h"

#include <stdlib.h>
#include <string.h>

static int best_first(const void *a, const void *b) {
    const struct ranked *x = a, *y = b;
    return x->logit != y->logit ? (x->logit < y->logit ? 1 : -1) : x->token - y->token;
}

static void rank(struct ranked *ranked, const float *logits, int n) {
    for (int i = 0; i < n; i++) ranked[i] = (struct ranked){logits[i], i};
    qsort(ranked, (size_t)n, sizeof *ranked, best_first);
}

static int with_ties(const struct ranked *ranked, int n, int n_kept) {
    while (n_kept < n && ranked[n_kept].logit == ranked[n_kept - 1].logit) n_kept++;
    return n_kept;
}

/* A token's probability as a share of the best token's. */
static double weight(const struct ranked *ranked, int i, double temperature) {
    return exp(((double)ranked[i].logit - ranked[0].logit) / temperature);
}

static int within_sigmas(const struct ranked *ranked, int n, double n_sigmas) {
    while (ranked[n - 1].logit == -INFINITY) n--;
    double sum = 0, squares = 0;
    for (int i = 0; i < n; i++) sum += ranked[i].logit;
    for (int i = 0; i < n; i++) squares += pow(ranked[i].logit - sum / n, 2);
    const double floor = ranked[0].logit - n_sigmas * sqrt(squares / n);
    while (ranked[n - 1].logit < floor) n--;
    return n;
}

static int cut(const struct ranked *ranked, int n, const struct batch_sample *s) {
    if (s->top_n_sigma > 0) n = within_sigmas(ranked, n, s->top_n_sigma);
    if (s->top_k > 0 && s->top_k < n) n = with_ties(ranked, n, s->top_k);
    if (s->top_p < 1) {
        double total = 0, kept = 1;
        for (int i = 0; i < n; i++) total += weight(ranked, i, s->temperature);
        int n_kept = 1;
        while (n_kept < n && kept < s->top_p * total)
            kept += weight(ranked, n_kept++, s->temperature);
        n = with_ties(ranked, n, n_kept);
    }
    while (n > 1 && weight(ranked, n - 1, s->temperature) < s->min_p) n--;
    return n;
}

static int32_t pick(const struct ranked *ranked, int n, const struct batch *batch,
                    const struct batch_sample *s) {
    if (!isfinite(ranked[0].logit)) return -1;
    if (s->temperature == 0) return ranked[0].token;
    struct ranked best = {-INFINITY, -1};
    for (int i = cut(ranked, n, s) - 1; i >= 0; i--) {
        const int32_t token = noise_token(ranked[i].token, n, batch->aliases, batch->n_aliases);
        const float noise = noise_gumbel(noise_bits(s->noise_key, token));
        const struct ranked next = {(ranked[i].logit - ranked[0].logit) / s->temperature + noise,
                                    ranked[i].token};
        if (best_first(&next, &best) < 0) best = next;
    }
    return best.token;
}

static void sample_row(struct reference *ref, struct batch_result *result,
                       const struct batch_sample *s, int n) {
    result->token = -1;
    for (int i = 0; i < n; i++)
        if (!isfinite(ref->logits[i])) return;

    result->token = s->given;
    if (s->given < 0) {
        memcpy(ref->edited, ref->logits, (size_t)n * sizeof(float));
        host_edit_logits(ref->edited, ref->host.be.batch, s);
        for (int i = 0; i < n && s->n_mask_words; i++)
            if (!mask_allows(ref->host.be.batch->masks + s->first_mask_word, i))
                ref->edited[i] = -INFINITY;
        rank(ref->ranked, ref->edited, n);
        result->token = pick(ref->ranked, n, ref->host.be.batch, s);
    }
    if (s->n_top < 0 || result->token < 0) return;

    rank(ref->ranked, ref->logits, n);
    double total = 0;
    for (int i = 0; i < n; i++) total += weight(ref->ranked, i, 1);
    const double log_total = ref->ranked[0].logit + log(total);
    result->logprob = (float)(ref->logits[result->token] - log_total);
    for (int i = 0; i < s->n_top; i++) {
        result->top_tokens[i] = ref->ranked[i].token;
        result->top_logprobs[i] = (float)(ref->ranked[i].logit - log_total);
    }
}

void reference_sample(struct backend *be, const struct tensor *x, const struct matrix *head) {
    struct reference *ref = (struct reference *)be;
    const struct batch *batch = be->batch;
    const size_t n = (size_t)head->n_rows;
    for (int s = 0; s < batch->n_samples; s++) {
        const float *row = reference_row(x, batch->samples[s].row);
        for (const struct segment *w = head->segments; w < head->segments + head->n_segments; w++)
            for (int i = w->first_row; i < w->first_row + w->n_rows; i++)
                ref->logits[i] = (float)reference_output(head, i, row);
        if (!host_gather_logits(be, ref->logits, head)) continue;
        if (batch->logits) memcpy(batch->logits + (size_t)s * n, ref->logits, n * sizeof(float));
        const double start_ms = clock_ms();
        sample_row(ref, &batch->results[s], &batch->samples[s], head->n_rows);
        be->sampling_ms += clock_ms() - start_ms;
    }
}
