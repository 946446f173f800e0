#include "runtime/cache/tiers/identity.h"

#include "base/digest.h"
#include "base/file.h"
#include "runtime/cache/tiers/folder.h"
#include "runtime/ranks/ranks.h"

#include <dlfcn.h>
#include <link.h>
#include <math.h>
#include <string.h>

/* Of the program or the shared library that `function` came from. */
static bool sum_code(uint64_t *sum, void *function, struct pawl_error *err) {
    Dl_info info;
    struct link_map *object = NULL;
    const bool is_library =
        dladdr1(function, &info, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name;
    struct file_map file;
    if (!file_map(&file, is_library ? object->l_name : "/proc/self/exe", err))
        return error_context(err, "--cache-dir has to tell this build from others");
    *sum = file_checksum(*sum, &file);
    file_unmap(&file);
    return true;
}

bool identity_sum_build(uint64_t *sum, struct pawl_error *err) {
    *sum = 0;
    return sum_code(sum, (void *)identity_sum_build, err) && sum_code(sum, (void *)cosf, err);
}

static void *sum_files(void *identity) {
    struct identity *id = identity;
    const struct checkpoint *drafter = id->setup->draft.checkpoint;
    struct pawl_error *err = &id->error;
    id->has_sums = checkpoint_checksum(&id->sums[0], id->setup->checkpoint, err) &&
                   (!drafter || checkpoint_checksum(&id->sums[1], drafter, err)) &&
                   identity_sum_build(&id->sums[2], err);
    return NULL;
}

void identity_start(struct identity *id, const struct setup *s) {
    *id = (struct identity){.setup = s};
    if (s->cache_dir) id->has_thread = pthread_create(&id->thread, NULL, sum_files, id) == 0;
}

bool identity_finish(struct identity *id, uint64_t words[2], struct pawl_error *err) {
    const struct setup *s = id->setup;
    if (!s->cache_dir) return true;
    if (id->has_thread)
        pthread_join(id->thread, NULL);
    else
        sum_files(id);
    if (!id->has_sums) {
        *err = id->error;
        return false;
    }

    const struct backend *be = s->backend;
    const uint64_t settings[] = {FOLDER_VERSION,
                                 s->quant,
                                 be->options.kv_type,
                                 be->options.fast_prefill,
                                 s->draft.mtp != NULL,
                                 s->draft.model != NULL,
                                 s->pool.block_bytes,
                                 (uint64_t)s->pool.page_tokens,
                                 (uint64_t)s->table.spare_state_at};
    struct digest d = digest_start(DIGEST_SHA256);
    digest_add(&d, id->sums, sizeof id->sums);
    digest_add(&d, settings, sizeof settings);
    digest_add(&d, be->name, strlen(be->name) + 1);
    digest_add(&d, be->detail, strlen(be->detail) + 1);
    for (int i = 0; i < s->info.n_ranks && s->info.n_ranks > 1; i++) {
        const struct pawl_rank_info *rank = &s->info.ranks[i];
        const int layers[] = {rank->first_layer, rank->n_layers};
        digest_add(&d, layers, sizeof layers);
        digest_add(&d, &s->ranks->shares[i].build, sizeof s->ranks->shares[i].build);
        digest_add(&d, rank->device_detail, strlen(rank->device_detail) + 1);
    }
    digest_words(words, d);
    return true;
}
