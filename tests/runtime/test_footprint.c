/* How one rank's share of a model lies in blocks that are numbered as the whole's. */
#include "runtime/models/model.h"

#include <criterion/criterion.h>
#include <string.h>

enum { N_LAYERS = 8, N_LOG_ROWS = 5, MOST_BLOCKS = 256 };

/* Each fourth layer has attention. Of a stage's, those outside `kept` are empty. */
static struct model hybrid(struct layer layers[], enum mixer mixer, struct stretch kept,
                           int n_shards) {
    const int n_heads = 8 / n_shards;
    memset(layers, 0, N_LAYERS * sizeof *layers);
    for (int i = kept.first; i < kept.first + kept.n; i++) {
        struct layer *l = &layers[i];
        l->mixer = i % 4 == 3 ? MIXER_ATTENTION : mixer;
        if (l->mixer == MIXER_ATTENTION) {
            l->attention.attention.n_kv_heads = max_int(2 / n_shards, 1);
            l->attention.attention.head_size = 64;
            continue;
        }
        l->recurrent.conv = (struct conv){.n_channels = 96 * n_heads, .n_taps = 4};
        if (mixer == MIXER_DELTA_NET)
            l->recurrent.delta_net = (struct delta_net){.n_heads = n_heads, .head_size = 32};
        if (mixer == MIXER_MAMBA)
            l->recurrent.mamba =
                (struct mamba){.n_heads = n_heads, .head_size = 48, .state_size = 64};
    }
    return (struct model){.n_layers = N_LAYERS, .layers = layers};
}

/* A table of blocks, and which of its bytes are taken. */
struct table {
    int n_blocks;
    size_t block_bytes;
    char *is_taken;
};

static struct table table_of(int n_blocks, size_t block_bytes) {
    cr_assert_leq(n_blocks, MOST_BLOCKS);
    return (struct table){n_blocks, block_bytes, calloc((size_t)n_blocks, block_bytes)};
}

static void take(struct table *t, size_t at, size_t n_bytes) {
    cr_assert(at / t->block_bytes < (size_t)t->n_blocks, "it lies within the table");
    cr_assert(at % t->block_bytes + n_bytes <= t->block_bytes, "and within one block");
    cr_assert_not(memchr(t->is_taken + at, 1, n_bytes), "and apart from all else");
    memset(t->is_taken + at, 1, n_bytes);
}

static void take_items(struct table *t, const struct pieces *p, int n_items) {
    int32_t blocks[MOST_BLOCKS];
    for (int i = 0; i < MOST_BLOCKS; i++) blocks[i] = i;
    for (int i = 0; i < n_items; i++)
        take(t, pieces_locate(p, blocks, i, t->block_bytes), p->piece_bytes);
}

static void expect_room_for_all(const struct model *m, const struct footprint *whole,
                                int log_blocks) {
    const size_t n_bytes = m->footprint.block_bytes;
    struct table page = table_of(1, n_bytes), state = table_of(whole->state_blocks, n_bytes);
    struct table log = table_of(log_blocks, n_bytes);
    cr_expect_eq(m->footprint.page_tokens, whole->page_tokens);
    for (const struct layer *l = m->layers; l < m->layers + m->n_layers; l++) {
        const struct attention *a = &l->attention.attention;
        if (l->mixer == MIXER_ATTENTION)
            take(&page, a->page_offset,
                 (size_t)(whole->page_tokens * 2 * a->n_kv_heads * a->head_size) * 2);
        if (!mixer_is_recurrent(l->mixer)) continue;
        const struct recurrence r = layer_recurrence(l);
        take_items(&state, &r.heads, r.n_heads);
        take_items(&state, &l->recurrent.conv.window, 1);
        take_items(&log, &l->recurrent.conv.log, N_LOG_ROWS);
    }
    free(page.is_taken), free(state.is_taken), free(log.is_taken);
}

/* Returns the share's bytes in a block, over the whole's. */
static double shrink(enum mixer mixer, struct stretch kept, int n_shards) {
    struct layer layers[N_LAYERS];
    struct model m = hybrid(layers, mixer, (struct stretch){0, N_LAYERS}, 1);
    struct model *const models[] = {&m};
    footprint_assign(models, 1, KV_F16);
    const struct footprint whole = m.footprint;
    const int log_blocks = footprint_log_blocks(&m, N_LOG_ROWS);
    m = hybrid(layers, mixer, kept, n_shards);
    m.footprint = whole;

    footprint_shrink(models, 1, KV_F16, N_LOG_ROWS, log_blocks);

    expect_room_for_all(&m, &whole, log_blocks);
    return (double)m.footprint.block_bytes / (double)whole.block_bytes;
}

static const enum mixer mixers[] = {MIXER_DELTA_NET, MIXER_MAMBA, MIXER_SHORT_CONV};

Test(footprint, any_share_fits_the_wholes_tables_in_blocks_that_are_no_larger) {
    for (size_t i = 0; i < COUNT_OF(mixers); i++)
        for (int n_shards = 1; n_shards <= 4; n_shards *= 2)
            for (int first = 0; first < N_LAYERS; first++)
                for (int n = 1; first + n <= N_LAYERS; n++)
                    cr_assert_leq(shrink(mixers[i], (struct stretch){first, n}, n_shards), 1);
}

Test(footprint, a_block_shrinks_with_the_share_until_its_kv_heads_are_copies) {
    const struct stretch all = {0, N_LAYERS};
    cr_expect_eq(shrink(MIXER_DELTA_NET, all, 1), 1);
    cr_expect_eq(shrink(MIXER_DELTA_NET, all, 2), 0.5);
    cr_expect_eq(shrink(MIXER_DELTA_NET, (struct stretch){4, 4}, 1), 2 * 9.0 / 32,
                 "two windows of 9 KiB must fit; the whole's block has 32");
    cr_expect_eq(shrink(MIXER_DELTA_NET, all, 4), 0.5);
    cr_expect_lt(shrink(MIXER_DELTA_NET, (struct stretch){0, 1}, 4), 0.25,
                 "it has no page to hold");
}
