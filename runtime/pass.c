#include "runtime/pass.h"

#include "base/mem.h"
#include "kernels/noise.h"
#include "runtime/ranks/device.h"
#include "runtime/sample/mask.h"

#include <assert.h>
#include <math.h>
#include <string.h>

bool pass_init(struct pass *p, const struct setup *setup, struct pawl_error *err) {
    const size_t n_seqs = (size_t)setup->info.max_batch;
    const size_t n_rows = (size_t)setup->backend->options.max_rows;
    p->setup = setup;
    if (!ARENA_TAKE(&p->memory, p->seqs, n_seqs, err) ||
        !ARENA_TAKE(&p->memory, p->stores, n_rows, err) ||
        !ARENA_TAKE(&p->memory, p->tokens, n_rows, err) ||
        !ARENA_TAKE(&p->memory, p->positions, n_rows, err) ||
        !ARENA_TAKE(&p->memory, p->sources, n_rows, err) ||
        !ARENA_TAKE(&p->memory, p->samples, n_rows, err) ||
        !ARENA_TAKE(&p->memory, p->batch.results, n_rows, err) ||
        !ARENA_TAKE(&p->memory, p->blocks, pool_most_listed(&setup->pool), err))
        return false;
    p->edit_bytes = n_seqs * (size_t)batch_edits_per_seq(setup->info.vocab_size) * sizeof *p->edits;
    p->edits = mem_map(p->edit_bytes, err);
    p->mask_bytes = setup_mask_bytes(setup);
    return p->edits && (p->masks = mem_map(p->mask_bytes, err));
}

void pass_free(struct pass *p) {
    mem_unmap(p->edits, p->edit_bytes);
    mem_unmap(p->masks, p->mask_bytes);
    arena_free(&p->memory);
}

void pass_begin(struct pass *p) {
    p->n_stores = p->n_edits = p->n_mask_words = 0;
    p->batch = (struct batch){.tokens = p->tokens,
                              .positions = p->positions,
                              .seqs = p->seqs,
                              .blocks = p->blocks,
                              .stores = p->stores,
                              .samples = p->samples,
                              .edits = p->edits,
                              .masks = p->masks,
                              .results = p->batch.results};
}

static void add_blocks(struct pass *p, const int32_t *blocks, int n_blocks) {
    memcpy(p->blocks + p->batch.n_blocks, blocks, (size_t)n_blocks * sizeof *blocks);
    p->batch.n_blocks += n_blocks;
}

void pass_add_store(struct pass *p, struct batch_seq *seq, int n_rows, const int32_t *blocks,
                    int n_blocks) {
    if (!seq->n_stores++) seq->first_store = p->n_stores;
    p->stores[p->n_stores++] = (struct batch_store){n_rows, p->batch.n_blocks};
    add_blocks(p, blocks, n_blocks);
}

struct batch_seq *pass_add_seq(struct pass *p, const struct pawl_request *r, const int32_t *tokens,
                               int position, int n_rows) {
    struct batch *b = &p->batch;
    struct batch_seq *seq = &p->seqs[b->n_seqs++];
    *seq = (struct batch_seq){
        .first_row = b->n_rows,
        .n_rows = n_rows,
        .position = position,
        .state_at = b->n_blocks,
        .log_at = b->n_blocks + p->setup->table.log_at,
        .pages_at = b->n_blocks + p->setup->table.pages_at,
    };
    add_blocks(p, r->table.blocks, r->table.n_blocks);
    int32_t *own_tokens = p->tokens + b->n_rows, *positions = p->positions + b->n_rows;
    for (int i = 0; i < n_rows; i++) own_tokens[i] = tokens[i], positions[i] = position + i;
    b->n_rows += n_rows;
    return seq;
}

/* Where bans would leave nothing that the mask allows, the mask wins. */
static void lift_bans(struct batch_sample *s, struct batch_edit *edits, const uint32_t *mask) {
    int n_banned = 0, n_kept = 0;
    for (int i = 0; i < s->n_edits; i++)
        n_banned += edits[i].add == -INFINITY && mask_allows(mask, edits[i].token);
    if (mask_allows_more_than(mask, s->n_mask_words, n_banned)) return;
    for (int i = 0; i < s->n_edits; i++)
        if (edits[i].add != -INFINITY) edits[n_kept++] = edits[i];
    s->n_edits = n_kept;
}

static void add_guidance(struct pass *p, struct batch_sample *s, const struct pawl_request *r,
                         int position) {
    const int n_words = setup_mask_words(p->setup);
    const int n_own_words = batch_mask_words(p->setup->info.vocab_size);
    uint32_t *mask = p->masks + p->n_mask_words;
    assert((size_t)(p->n_mask_words + n_words) * sizeof *mask <= p->mask_bytes);
    const struct guidance guidance = guide_at(r->guide, mask, r->tokens, position);
    s->given = guidance.forced;
    if (!guidance.has_mask) return;
    memset(mask + n_own_words, 0, (size_t)(n_words - n_own_words) * sizeof *mask);
    s->first_mask_word = p->n_mask_words;
    s->n_mask_words = n_words;
    p->n_mask_words += n_words;
    lift_bans(s, p->edits + s->first_edit, mask);
}

struct batch_sample *pass_add_pick(struct pass *p, const struct pawl_request *r, int row,
                                   int position) {
    const struct pawl_sampling *how = &r->sampling;
    struct batch_sample *sample = &p->samples[p->batch.n_samples++];
    *sample = (struct batch_sample){
        .noise_key = noise_key(how->seed, r->choice, position),
        .row = row,
        .given = -1,
        .n_top = r->logprobs,
        .first_edit = p->n_edits,
        .n_edits = edits_write(&r->edits, p->edits + p->n_edits, r->tokens, position),
        .top_k = how->top_k,
        .temperature = how->temperature,
        .top_p = how->top_p,
        .min_p = how->min_p,
        .top_n_sigma = how->top_n_sigma,
    };
    if (r->guide) add_guidance(p, sample, r, position);
    p->n_edits += sample->n_edits;
    return sample;
}

void pass_add_score(struct pass *p, const struct pawl_request *r, int row, int position) {
    p->samples[p->batch.n_samples++] = (struct batch_sample){
        .row = row, .given = r->tokens[position], .n_top = r->prompt_logprobs};
}

void pass_add_check(struct pass *p, int row) {
    p->samples[p->batch.n_samples++] = (struct batch_sample){.row = row, .n_top = -1};
}

bool pass_run(struct pass *p, forward_fn *forward, const void *model, struct pawl_error *err) {
    return device_run(p->setup, &p->batch, forward, model, err);
}
