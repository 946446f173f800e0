#include "bench/kernels/cases.h"

#include "base/mem.h"

#include <string.h>

static bool same_attention(const struct attention *a, const struct attention *b) {
    return a->n_heads == b->n_heads && a->n_kv_heads == b->n_kv_heads &&
           a->head_size == b->head_size && a->n_rotary == b->n_rotary && a->gated == b->gated;
}

static bool same_delta_net(const struct delta_net *a, const struct delta_net *b) {
    return a->n_heads == b->n_heads && a->n_key_heads == b->n_key_heads &&
           a->head_size == b->head_size;
}

static bool same_conv(const struct conv *a, const struct conv *b) {
    return a->n_channels == b->n_channels && a->n_taps == b->n_taps && a->gated == b->gated;
}

static bool same_mamba(const struct mamba *a, const struct mamba *b) {
    return a->n_heads == b->n_heads && a->head_size == b->head_size && a->n_groups == b->n_groups &&
           a->state_size == b->state_size && a->n_norm_groups == b->n_norm_groups;
}

bool case_same_shape(const struct kernel_case *a, const struct kernel_case *b) {
    return a->op == b->op && a->width == b->width && matrix_same_shape(&a->matrix, &b->matrix) &&
           a->has_bias == b->has_bias && same_attention(&a->attention, &b->attention) &&
           a->has_head_norms == b->has_head_norms && same_conv(&a->conv, &b->conv) &&
           same_mamba(&a->mamba, &b->mamba) && matrix_same_shape(&a->down, &b->down) &&
           a->activation == b->activation && same_delta_net(&a->delta_net, &b->delta_net) &&
           a->page_tokens == b->page_tokens && a->input_readers == b->input_readers &&
           a->output_readers == b->output_readers;
}

struct kernel_case *cases_find(const struct case_list *list, const struct kernel_case *c) {
    for (size_t i = 0; i < list->n_items; i++)
        if (case_same_shape(&list->items[i], c) &&
            memcmp(&list->items[i].batch, &c->batch, sizeof c->batch) == 0)
            return &list->items[i];
    return NULL;
}

bool cases_add(struct case_list *list, const struct kernel_case *c, struct pawl_error *err) {
    if (cases_find(list, c)) return true;
    if (!mem_grow(&list->items, &list->capacity, list->n_items + 1, sizeof *c, err)) return false;
    list->items[list->n_items++] = *c;
    return true;
}

void cases_free(struct case_list *list) {
    mem_free(list->items);
    *list = (struct case_list){0};
}

struct kernel_case case_on(const struct kernel_case *shape, struct case_batch batch) {
    struct kernel_case c = *shape;
    if (c.op == CASE_SAMPLE && batch.n_rows > CASE_MOST_VERIFIED) batch.n_rows = 1;
    if (c.op != CASE_ATTENTION) batch.depth = 0;
    c.batch = case_uses_pool(&c) ? batch : (struct case_batch){1, batch.n_seqs * batch.n_rows, 0};
    return c;
}
