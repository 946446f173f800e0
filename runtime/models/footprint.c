/* How a model's pages, states and logs lie in the pool's blocks.
 *
 * A block is one KV page, for all layers, a drafter's too. It is made large enough for any single
 * piece of a recurrent state, so a state is just a table of blocks: first the heads of all layers,
 * then their convolution windows. A log is another table, with a piece for each row and layer. */
#include "base/util.h"
#include "runtime/models/model.h"

#include <assert.h>

static struct pieces pieces_of(size_t piece_bytes, size_t block_bytes, int first_block) {
    assert(piece_bytes > 0 && piece_bytes <= block_bytes);
    return (struct pieces){.piece_bytes = piece_bytes,
                           .first_block = first_block,
                           .per_block = (int)(block_bytes / piece_bytes),
                           .stride = 1};
}

/* The bytes of a recurrent layer's pieces, in whole cache lines. */
struct piece_sizes {
    size_t head, window, conv_log, log_row;
};

struct recurrence layer_recurrence(const struct layer *l) {
    const struct delta_net *d = &l->recurrent.delta_net;
    const struct mamba *m = &l->recurrent.mamba;
    if (l->mixer == MIXER_DELTA_NET)
        return (struct recurrence){d->n_heads, d->head_size * d->head_size,
                                   delta_net_log_floats(d->head_size), d->heads};
    if (l->mixer == MIXER_MAMBA)
        return (struct recurrence){m->n_heads, m->head_size * m->state_size, mamba_log_floats(m),
                                   m->heads};
    return (struct recurrence){0};
}

static struct piece_sizes piece_sizes(const struct layer *l) {
    const struct conv *c = &l->recurrent.conv;
    const struct recurrence r = layer_recurrence(l);
    const size_t inputs = (size_t)c->n_channels * sizeof(float);
    const size_t entries = (size_t)r.n_heads * (size_t)r.log_floats * sizeof(float);
    return (struct piece_sizes){.head = (size_t)r.head_floats * sizeof(float),
                                .window = (size_t)(c->n_taps - 1) * inputs,
                                .conv_log = inputs,
                                .log_row = round_up_size(inputs + entries, 64)};
}

/* For recurrent layer `index` of n_layers, which all have the same shape. */
static void place_recurrent(struct layer *l, struct footprint *f, int index, int n_layers) {
    struct recurrent_block *w = &l->recurrent;
    const struct piece_sizes bytes = piece_sizes(l);
    const int n_heads = layer_recurrence(l).n_heads;
    struct pieces heads = {0};
    if (n_heads) heads = pieces_of(bytes.head, f->block_bytes, 0);
    heads.first = index * n_heads;

    const int head_blocks = n_heads ? ceil_div(n_layers * n_heads, heads.per_block) : 0;
    w->conv.window = pieces_of(bytes.window, f->block_bytes, head_blocks);
    w->conv.window.first = index;
    f->state_blocks = head_blocks + ceil_div(n_layers, w->conv.window.per_block);

    w->conv.log = pieces_of(bytes.log_row, f->block_bytes, 0);
    w->conv.log.first = index;
    w->conv.log.stride = n_layers;
    struct pieces log = w->conv.log;
    log.offset = bytes.conv_log;
    if (l->mixer == MIXER_DELTA_NET) w->delta_net.heads = heads, w->delta_net.log = log;
    if (l->mixer == MIXER_MAMBA) w->mamba.heads = heads, w->mamba.log = log;
}

static size_t token_bytes(const struct attention *a, enum kv_type kv_type) {
    return 2 * (size_t)a->n_kv_heads * (size_t)KV_BYTES(kv_type, a->head_size);
}

static void measure(const struct model *m, enum kv_type kv_type, size_t *bytes_per_token,
                    size_t *largest_piece) {
    for (const struct layer *l = m->layers; l < m->layers + m->n_layers; l++) {
        if (l->mixer == MIXER_ATTENTION) {
            *bytes_per_token += token_bytes(&l->attention.attention, kv_type);
        } else if (mixer_is_recurrent(l->mixer)) {
            const struct piece_sizes bytes = piece_sizes(l);
            *largest_piece = max_size(max_size(*largest_piece, bytes.head),
                                      max_size(bytes.window, bytes.log_row));
        }
    }
}

/* Of those that this rank has. */
static int count_recurrent(const struct model *m) {
    int n = 0;
    for (int i = 0; i < m->n_layers; i++) n += mixer_is_recurrent(m->layers[i].mixer);
    return n;
}

static void place(struct model *m, enum kv_type kv_type, size_t *page_offset) {
    struct footprint *f = &m->footprint;
    const int n_recurrent = count_recurrent(m);
    int index = 0;
    for (struct layer *l = m->layers; l < m->layers + m->n_layers; l++) {
        if (l->mixer == MIXER_ATTENTION) {
            l->attention.attention.page_offset = *page_offset;
            *page_offset += (size_t)f->page_tokens * token_bytes(&l->attention.attention, kv_type);
        } else if (mixer_is_recurrent(l->mixer)) {
            place_recurrent(l, f, index++, n_recurrent);
        }
    }
}

static void place_all(struct model *const models[], int n_models, enum kv_type kv_type,
                      size_t block_bytes, int page_tokens) {
    size_t page_offset = 0;
    for (int i = 0; i < n_models; i++) {
        models[i]->footprint = (struct footprint){block_bytes, page_tokens, .state_blocks = 0};
        place(models[i], kv_type, &page_offset);
    }
}

void footprint_assign(struct model *const models[], int n_models, enum kv_type kv_type) {
    size_t bytes_per_token = 0, largest_piece = 0;
    for (int i = 0; i < n_models; i++)
        measure(models[i], kv_type, &bytes_per_token, &largest_piece);
    int page_tokens = BACKEND_WIDTH_STEP;
    while ((size_t)page_tokens * bytes_per_token < largest_piece) page_tokens *= 2;
    place_all(models, n_models, kv_type, (size_t)page_tokens * bytes_per_token, page_tokens);
}

void footprint_shrink(struct model *const models[], int n_models, enum kv_type kv_type,
                      int n_log_rows, int log_blocks) {
    enum { STEP_BYTES = 128 }; /* which every page is a multiple of */
    const struct footprint whole = models[0]->footprint, last = models[n_models - 1]->footprint;
    assert(n_models <= 2 && whole.block_bytes % STEP_BYTES == 0);
    size_t bytes_per_token = 0, least = STEP_BYTES;
    for (int i = 0; i < n_models; i++) measure(models[i], kv_type, &bytes_per_token, &least);
    least = round_up_size(max_size(least, (size_t)whole.page_tokens * bytes_per_token), STEP_BYTES);

    for (size_t enough = whole.block_bytes; least < enough;) {
        const size_t tried = (least + enough) / 2 / STEP_BYTES * STEP_BYTES;
        place_all(models, n_models, kv_type, tried, whole.page_tokens);
        if (models[0]->footprint.state_blocks <= whole.state_blocks &&
            models[n_models - 1]->footprint.state_blocks <= last.state_blocks &&
            footprint_log_blocks(models[0], n_log_rows) <= log_blocks)
            enough = tried;
        else
            least = tried + STEP_BYTES;
    }
    place_all(models, n_models, kv_type, least, whole.page_tokens);
}

int footprint_log_blocks(const struct model *m, int n_rows) {
    for (const struct layer *l = m->layers; l < m->layers + m->n_layers; l++)
        if (mixer_is_recurrent(l->mixer))
            return ceil_div(n_rows * count_recurrent(m), l->recurrent.conv.log.per_block);
    return 0;
}
