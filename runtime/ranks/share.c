#include "runtime/ranks/share.h"

#include "base/machine.h"
#include "base/mem.h"
#include "runtime/cache/tiers/identity.h"
#include "runtime/models/shard.h"
#include "runtime/models/stage.h"

#include <sys/stat.h>

static int n_ranks_of(const struct setup *s) { return topology_ranks(&s->ranks->topology); }

/* ---- What the ranks have ---- */

/* 0 for no file. */
static uint64_t file_id(const struct checkpoint *c) {
    struct stat about;
    if (!c || c->synthetic || stat(c->path, &about) != 0) return 0;
    return random_at(random_at(machine_id(), about.st_dev), about.st_ino);
}

static bool tell_means(const struct setup *s, const struct pawl_options *opt,
                       struct pawl_error *err) {
    struct ranks *r = s->ranks;
    const struct rank_means own = {.host = machine_id(),
                                   .core_set = machine_core_set(),
                                   .model_file = file_id(s->checkpoint),
                                   .draft_file = file_id(s->draft.checkpoint),
                                   .free_bytes = s->backend->free_bytes,
                                   .budget_bytes = opt->memory,
                                   .has_own_memory = s->backend->has_own_memory};
    for (int rank = 0; rank < n_ranks_of(s); rank++)
        r->means[rank] = own; /* as imagined ones have */
    return ranks_tell(r, r->means, sizeof own, err);
}

/* The ranks of a host have an equal part of its memory. */
static size_t free_bytes_of(const struct setup *s, int rank) {
    const struct rank_means *all = s->ranks->means, *own = &all[rank];
    if (own->has_own_memory) return own->free_bytes;
    size_t n_sharing = 0, least = SIZE_MAX;
    for (const struct rank_means *m = all; m < all + n_ranks_of(s); m++)
        if (m->host == own->host) n_sharing++, least = min_size(least, m->free_bytes);
    return least / max_size(n_sharing, 1);
}

static void share_host(const struct setup *s, const struct pawl_options *opt) {
    const struct rank_means *all = s->ranks->means, *own = &all[s->ranks->rank];
    int n_sharing = 0;
    for (const struct rank_means *m = all; m < all + n_ranks_of(s); m++)
        n_sharing += m->host == own->host && m->core_set == own->core_set;
    struct backend *be = s->backend;
    if (!opt->threads)
        be->options.n_threads = max_int(be->options.n_threads / max_int(n_sharing, 1), 1);
    be->free_bytes = free_bytes_of(s, s->ranks->rank);
}

/* ---- The same weights ---- */

struct sums {
    uint64_t model, drafter;
    bool has_mtp;
};

static bool read_one_file(const struct setup *s) {
    const struct rank_means *all = s->ranks->means;
    for (const struct rank_means *m = all; m < all + n_ranks_of(s); m++)
        if (m->model_file != all->model_file || m->draft_file != all->draft_file) return false;
    return true;
}

/* Ranks that have files of their own read them whole. */
static bool compare_weights(const struct setup *s, struct pawl_error *err) {
    struct ranks *r = s->ranks;
    if (read_one_file(s)) return true;
    struct sums all[PAWL_MAX_RANKS] = {0}, *own = &all[r->rank];
    own->has_mtp = s->draft.mtp != NULL;
    const bool has_sums =
        checkpoint_checksum(&own->model, s->checkpoint, err) &&
        (!s->draft.checkpoint || checkpoint_checksum(&own->drafter, s->draft.checkpoint, err));
    if (!ranks_agree(r, has_sums, err) || !ranks_tell(r, all, sizeof *all, err)) return false;

    bool ok = true;
    if (own->model != all->model)
        ok =
            error_set(err, PAWL_BAD_MODEL,
                      "%s does not have the same weights and settings as the model of rank 0; copy "
                      "one to all hosts",
                      s->checkpoint->path);
    else if (own->drafter != all->drafter || own->has_mtp != all->has_mtp)
        ok =
            error_set(err, PAWL_BAD_MODEL,
                      "the drafter of %s is not the same as on rank 0; copy its file to all hosts, "
                      "or use --draft none",
                      s->checkpoint->path);
    return ranks_agree(r, ok, err);
}

/* ---- The layers ---- */

/* What the last stage holds besides its layers. */
static size_t last_bytes(const struct setup *s, const struct backend *undrafted) {
    const struct model *m = s->model;
    size_t n_bytes = matrix_bytes(m->head);
    if (s->draft.mtp && m->head != m->embedding) n_bytes += matrix_bytes(m->embedding);
    for (const struct matrix *w = s->backend->matrices; w != undrafted->matrices; w = w->next)
        n_bytes += matrix_bytes(w);
    return n_bytes;
}

static bool choose_layers(const struct setup *s, struct topology *t,
                          const struct backend *undrafted, struct pawl_error *err) {
    const struct model *m = s->model;
    size_t *layer_bytes = mem_array((size_t)m->n_layers, sizeof *layer_bytes, err);
    if (!layer_bytes) return false;
    for (int i = 0; i < m->n_layers; i++) layer_bytes[i] = layer_weight_bytes(&m->layers[i]);
    struct topology_load load = {m->n_layers, layer_bytes, matrix_bytes(m->embedding),
                                 .last_bytes = last_bytes(s, undrafted)};
    for (int rank = 0; rank < n_ranks_of(s); rank++) {
        const size_t budget = s->ranks->means[rank].budget_bytes;
        const size_t own = budget ? budget : free_bytes_of(s, rank);
        size_t *room = &load.room_bytes[rank / t->n_shards];
        *room = rank % t->n_shards ? min_size(*room, own) : own;
    }
    const bool ok = topology_choose(t, &load, err);
    mem_free(layer_bytes);
    return ok;
}

/* ---- Cutting ---- */

/* An MTP head is shared out in the last stage. A draft model is too small for that to pay. */
static void drop_drafter_unless_held(struct setup *s, const struct backend *undrafted) {
    const int n_holders = s->draft.mtp ? s->backend->options.n_shards : 1;
    if (s->backend->options.rank < n_holders) return;
    backend_retract(s->backend, undrafted);
    draft_source_close(&s->draft);
    s->draft =
        (struct draft_source){s->draft.name, s->draft.max_depth, .is_fixed = s->draft.is_fixed};
}

/* The back end has been told the whole's. */
static void declare_heads_again(struct backend *be, struct model *const models[], int n_models) {
    be->attention = (struct attention_bounds){0};
    be->delta_net = (struct delta_net_bounds){0};
    for (struct model *const *m = models; m < models + n_models; m++) {
        for (const struct layer *l = (*m)->layers; l < (*m)->layers + (*m)->n_layers; l++) {
            if (l->mixer == MIXER_ATTENTION) backend_attention(be, &l->attention.attention);
            if (l->mixer == MIXER_DELTA_NET) backend_delta_net(be, &l->recurrent.delta_net);
        }
    }
}

static bool cut(struct setup *s, struct stretch layers, struct pawl_error *err) {
    if (!shard_take(s->backend, s->model, s->draft.mtp, err) ||
        !stage_take(s->backend, s->model, layers, s->draft.mtp != NULL, err))
        return false;
    struct model *const models[] = {s->model, draft_source_network(&s->draft)};
    const int n_models = models[1] ? 2 : 1;
    declare_heads_again(s->backend, models, n_models);
    footprint_shrink(models, n_models, s->backend->options.kv_type, s->draft.max_depth,
                     s->table.pages_at - s->table.log_at);
    return true;
}

bool share_take_first(struct setup *s, struct pawl_error *err) {
    return shard_check(s->model, s->draft.mtp, s->backend->options.n_shards, err) &&
           cut(s, (struct stretch){0, s->model->n_layers}, err);
}

bool share_compare(const struct setup *s, const struct pawl_options *opt, struct pawl_error *err) {
    return tell_means(s, opt, err) && compare_weights(s, err);
}

bool share_take(struct setup *s, const struct pawl_options *opt, const struct backend *undrafted,
                struct pawl_error *err) {
    struct ranks *r = s->ranks;
    struct topology t = r->topology;
    if (!topology_check(&t, s->model->n_layers, err) ||
        !shard_check(s->model, s->draft.mtp, t.n_shards, err) ||
        !choose_layers(s, &t, undrafted, err))
        return false;
    share_host(s, opt);
    const struct stretch layers = topology_layers(&t, r->rank);
    r->shares[r->rank].info =
        (struct pawl_rank_info){.first_layer = layers.first, .n_layers = layers.n};
    drop_drafter_unless_held(s, undrafted);
    return cut(s, layers, err);
}

/* ---- The pool ---- */

bool share_budget(struct setup *s, struct budget *budget, struct backend_memory memory,
                  struct pawl_error *err) {
    struct ranks *r = s->ranks;
    struct rank_share *own = &r->shares[r->rank];
    own->info.threads = s->backend->options.n_threads;
    own->info.weight_bytes = memory.weight_bytes;
    own->info.scratch_bytes = memory.scratch_bytes;
    snprintf(own->info.host, sizeof own->info.host, "%.63s", machine_host().text);
    snprintf(own->info.device_detail, sizeof own->info.device_detail, "%s", s->backend->detail);
    struct pawl_error ignored;
    if (!identity_sum_build(&own->build, &ignored)) own->build = 0;
    own->block_bytes = s->model->footprint.block_bytes;
    own->n_blocks = budget->n_blocks;
    own->context = budget->context;
    if (!ranks_tell(r, r->shares, sizeof *own, err)) return false;

    /* Imagined ranks come from the last to the first. */
    for (int rank = r->link ? 0 : r->rank; rank < n_ranks_of(s); rank++) {
        budget->n_blocks = min_int(budget->n_blocks, r->shares[rank].n_blocks);
        budget->context = min_int(budget->context, r->shares[rank].context);
    }
    return true;
}

void share_describe(struct setup *s) {
    struct pawl_info *info = &s->info;
    const struct ranks *r = s->ranks;
    info->tensor_parallel = r->topology.n_shards;
    info->pipeline_parallel = r->topology.n_stages;
    info->n_ranks = n_ranks_of(s);
    info->weight_bytes = info->scratch_bytes = s->pool.block_bytes = 0;
    for (int rank = 0; rank < info->n_ranks; rank++) {
        const struct rank_share *share = &r->shares[rank];
        info->ranks[rank] = share->info;
        info->ranks[rank].pool_bytes = (size_t)s->pool.n_blocks * share->block_bytes;
        info->weight_bytes += share->info.weight_bytes;
        info->scratch_bytes += share->info.scratch_bytes;
        s->pool.block_bytes += share->block_bytes;
    }
}
