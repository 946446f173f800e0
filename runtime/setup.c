#include "runtime/setup.h"

#include "base/log.h"
#include "base/mem.h"
#include "loader/synthetic.h"
#include "runtime/cache/tiers/identity.h"
#include "runtime/ranks/device.h"
#include "runtime/ranks/passes.h"
#include "runtime/ranks/share.h"
#include "runtime/sample/lexicon.h"
#include "runtime/settings.h"
#include "runtime/sizing.h"
#include "runtime/tuning.h"

#include <string.h>
#include <strings.h>

static bool check_cache_options(const struct pawl_options *opt, struct pawl_error *err) {
    if (opt->cache_dir && !*opt->cache_dir)
        return error_field(err, "cache_dir", "cache_dir must name a folder");
    if (opt->cache_dir_size && !opt->cache_dir)
        return error_field(err, "cache_dir_size", "cache_dir_size needs cache_dir");
    const char *tier = opt->cache_dir         ? "cache_dir"
                       : opt->cache_host_size ? "cache_host_size"
                                              : NULL;
    if (tier && opt->no_prefix_cache)
        return error_field(err, tier, "%s is for the prefix cache, which no_prefix_cache turns off",
                           tier);
    return true;
}

bool setup_read_options(struct pawl_options *out, const struct pawl_options *theirs,
                        struct pawl_error *err) {
    pawl_options_init(out, sizeof *out);
    const struct pawl_options defaults = *out;
    if (!settings_adopt(out, theirs, "pawl_options", err) ||
        !field_check(out, settings_engine, err))
        return false;
    if (!out->max_batch) out->max_batch = defaults.max_batch;
    if (!out->chunk)
        out->chunk = out->pipeline_parallel > 1 ? SETUP_PIPELINE_CHUNK : SETUP_USUAL_CHUNK;
    if (!out->draft_vocab) out->draft_vocab = defaults.draft_vocab;
    if (out->draft_vocab < BATCH_MAX_TOP)
        return error_field(err, "draft_vocab", "draft_vocab must be at least %d, not %d",
                           BATCH_MAX_TOP, out->draft_vocab);
    if (out->tuning && !*out->tuning)
        return error_field(err, "tuning", "tuning must name a file, or be none");
    struct topology topology;
    return check_cache_options(out, err) && topology_read(&topology, out, err);
}

static bool read_quant(enum weights_quant *quant, const char *name, struct pawl_error *err) {
    if (!name)
        *quant = QUANT_AS_STORED;
    else if (strcasecmp(name, "q8_0") == 0)
        *quant = QUANT_Q8_0;
    else if (strcasecmp(name, "q4_k") == 0)
        *quant = QUANT_Q4_K;
    else
        return error_field(err, "quant", "quant must be q8_0 or q4_k, not %s", name);
    return true;
}

/* Drafts take the rows that prompts leave, but one sequence's always fit, and at a fixed depth so
 * do all of a step without prompts. */
int setup_most_rows(const struct pawl_options *opt, const struct draft_source *d) {
    const int n_rows = opt->chunk + opt->max_batch + d->max_depth;
    return d->is_fixed ? max_int(n_rows, opt->max_batch * (1 + d->max_depth)) : n_rows;
}

bool setup_adopt_hooks(struct setup *s, const struct pawl_options *opt, struct pawl_error *err) {
    s->limits = (struct engine_limits){opt->chunk_ms, opt->queue_timeout, opt->max_queue};
    pawl_observer_init(&s->observer, sizeof s->observer);
    if (opt->observer && !settings_adopt(&s->observer, opt->observer, "pawl_observer", err))
        return false;
    return policy_open(&s->policy, opt->policy, opt->own_policy, err);
}

static bool open_backend(struct setup *s, const struct pawl_options *opt, struct pawl_error *err) {
    enum kv_type kv_type;
    if (!kv_type_read(&kv_type, opt->kv_type, err)) return false;
    if (!draft_source_check(&s->draft, opt, err)) return false;
    const struct backend_options options = {.device = opt->device,
                                            .n_threads = opt->threads,
                                            .max_rows = setup_most_rows(opt, &s->draft),
                                            .kv_type = kv_type,
                                            .max_seqs = opt->max_batch,
                                            .replay = true,
                                            .fast_prefill = opt->fast_prefill,
                                            .rank = s->ranks ? s->ranks->rank : 0,
                                            .n_shards = opt->tensor_parallel,
                                            .link = s->ranks ? s->ranks->link : NULL};
    s->backend = backend_create(&options, err);
    return s->backend != NULL;
}

/* A suggestion that is out of range should not keep a model from loading. */
static void read_sampling_defaults(struct setup *s) {
    pawl_sampling_init(&s->sampling, sizeof s->sampling, NULL);
    const char *name;
    const json_t *value;
    json_object_foreach(s->generation.sampling, name, value) {
        struct buf text = {0};
        struct pawl_error err;
        json_write(&text, value);
        if (!pawl_sampling_set(&s->sampling, name, buf_text(&text), &err))
            log_warning("ignoring one of the model's sampling defaults: %s", err.message);
        buf_free(&text);
    }
}

static bool open_text(struct setup *s, const struct pawl_options *opt, struct pawl_error *err) {
    s->tokenizer = tokenizer_create(s->checkpoint, err);
    if (!s->tokenizer) return false;
    if (s->assists) return true; /* it sees no text, and needs this only to declare a drafter */
    if (!generation_read(&s->generation, s->checkpoint, s->tokenizer, err)) return false;
    for (int i = s->generation.n_end_tokens - 1; i >= 0; i--) {
        int32_t *ends = s->generation.end_tokens; /* one with no logit can never come */
        if (ends[i] >= s->model->vocab_size) ends[i] = ends[--s->generation.n_end_tokens];
    }
    read_sampling_defaults(s);
    s->lexicon = lexicon_create(s->tokenizer, s->model->vocab_size, err);
    if (!s->lexicon) return false;
    s->chat = chat_create(s->tokenizer, &s->generation, opt->chat_template, err);
    return s->chat && landmarks_find(&s->landmarks, s->chat, s->tokenizer, err);
}

static void lay_out_blocks(struct setup *s) {
    struct model *const models[] = {s->model, draft_source_network(&s->draft)};
    footprint_assign(models, models[1] ? 2 : 1, s->backend->options.kv_type);
    const int drafter_blocks = models[1] ? models[1]->footprint.state_blocks : 0;
    struct sequence_table *t = &s->table;
    t->drafter_state_at = s->model->footprint.state_blocks;
    t->spare_state_at = t->drafter_state_at + drafter_blocks;
    t->log_at = t->spare_state_at + drafter_blocks;
    t->pages_at = t->log_at + footprint_log_blocks(s->model, s->draft.max_depth);
}

int setup_mask_words(const struct setup *s) {
    const struct model *network = draft_source_network(&s->draft);
    return batch_mask_words(max_int(s->model->vocab_size, network ? network->vocab_size : 0));
}

size_t setup_mask_bytes(const struct setup *s) {
    const int n_masks = batch_most_masks(s->backend->options.max_seqs);
    return (size_t)n_masks * (size_t)setup_mask_words(s) * sizeof(uint32_t);
}

static bool open_checkpoint(struct setup *s, const struct pawl_options *opt,
                            struct pawl_error *err) {
    if (opt->model && opt->synthetic)
        return error_field(err, "synthetic", "synthetic takes the place of a model; give only one");
    if (opt->model) return (s->checkpoint = checkpoint_open(opt->model, err)) != NULL;
    if (!opt->synthetic) return error_field(err, "model", "no model was given");
    const struct synthetic_model *shapes = synthetic_find(opt->synthetic, err);
    return shapes && (s->checkpoint = checkpoint_open_synthetic(shapes, err));
}

/* The whole model, and its drafter. `undrafted` becomes the back end as it was between the two. */
static bool declare(struct setup *s, struct backend *undrafted, const struct pawl_options *opt,
                    struct pawl_error *err) {
    if (!read_quant(&s->quant, opt->quant, err) || !open_backend(s, opt, err) ||
        !open_checkpoint(s, opt, err))
        return false;
    s->model = model_create(s->backend, s->checkpoint, s->quant, err);
    if (!s->model || !open_text(s, opt, err)) return false;
    *undrafted = *s->backend;
    const struct draft_target target = {s->backend, s->checkpoint, s->model, s->tokenizer,
                                        s->quant};
    if (!draft_source_open(&s->draft, opt, &target, err)) return false;
    lay_out_blocks(s);
    return true;
}

bool setup_declare(struct setup *s, const struct pawl_options *options, struct pawl_error *err) {
    struct pawl_options opt;
    struct backend undrafted;
    return setup_read_options(&opt, options, err) && declare(s, &undrafted, &opt, err) &&
           (opt.tensor_parallel <= 1 || share_take_first(s, err));
}

/* Among ranks, a failure is that of all. */
static bool open_own(struct setup *s, const struct pawl_options *opt, struct pawl_error *err) {
    struct backend undrafted;
    bool ok = setup_adopt_hooks(s, opt, err) && declare(s, &undrafted, opt, err);
    if (!ranks_agree(s->ranks, ok, err) || !ok || (s->ranks && !share_compare(s, opt, err)))
        return false;

    struct budget budget;
    ok = (!s->ranks || share_take(s, opt, &undrafted, err)) && sizing_divide(&budget, s, opt, err);
    if (!ranks_agree(s->ranks, ok, err) || !ok ||
        (s->ranks && !share_budget(s, &budget, sizing_measure(s), err)))
        return false;

    ok = sizing_adopt(s, opt, budget, err) &&
         (!tuning_names_file(opt->tuning) ||
          tuning_apply(&s->info.n_tuned, s->backend, opt->tuning, err));
    return ranks_agree(s->ranks, ok, err);
}

/* Leaves only the ranks. */
static void close_own(struct setup *s) {
    policy_close(&s->policy);
    draft_source_close(&s->draft);
    model_destroy(s->model);
    backend_destroy(s->backend);
    lexicon_destroy(s->lexicon);
    chat_destroy(s->chat);
    generation_free(&s->generation);
    tokenizer_destroy(s->tokenizer);
    checkpoint_close(s->checkpoint);
    mem_free(s->cache_dir);
    *s = (struct setup){.ranks = s->ranks, .assists = s->assists};
}

/* Ranks that are only imagined take turns, and the first is left open. */
static bool open_all(struct setup *s, const struct pawl_options *opt, struct pawl_error *err) {
    struct ranks *r = s->ranks;
    if (!r || r->link) return open_own(s, opt, err);
    for (r->rank = topology_ranks(&r->topology) - 1;; r->rank--) {
        s->assists = r->rank > 0;
        if (!open_own(s, opt, err)) return false;
        if (!s->assists) return true;
        close_own(s);
    }
}

/* Speculation that nobody asked for should not keep a model from loading. */
static bool open_with_or_without_drafts(struct setup *s, struct pawl_options opt,
                                        struct pawl_error *err) {
    if (open_all(s, &opt, err)) return true;
    const bool got_to_the_budget = err->status == PAWL_NO_MEMORY && (s->draft.name || s->ranks);
    if (!got_to_the_budget || !draft_is_auto(&opt)) return false;
    close_own(s);
    opt.draft = "none";
    if (!open_all(s, &opt, err)) return false;
    if (!s->assists)
        log_warning("speculation is off, since the model fits in memory only without it");
    return true;
}

static bool open_among_ranks(struct setup *s, const struct pawl_options *options, bool will_run,
                             struct pawl_error *err) {
    struct pawl_options opt;
    struct topology t;
    if (!setup_read_options(&opt, options, err) || !topology_read(&t, &opt, err)) return false;
    if (s->assists || topology_ranks(&t) > 1) {
        if (will_run ? !ranks_join(&s->ranks, &opt, s->assists, err)
                     : !(s->ranks = ranks_imagine(&t, err)))
            return false;
    } else if (t.n_layers[0]) {
        return error_field(err, "pipeline_layers", "pipeline_layers needs --pipeline-parallel");
    }
    return open_with_or_without_drafts(s, opt, err);
}

bool setup_open(struct setup *s, const struct pawl_options *options, struct pawl_error *err) {
    return open_among_ranks(s, options, true, err);
}

static bool load_own(struct setup *s, struct pawl_error *err) {
    if (s->assists) tokenizer_destroy(s->tokenizer), s->tokenizer = NULL;
    mem_trim(); /* reading the tokenizer leaves much behind */
    struct pool_shape pool = s->pool;
    pool.block_bytes = s->model->footprint.block_bytes;
    struct identity identity;
    identity_start(&identity, s);
    const bool is_loaded = backend_load(s->backend, pool, err);
    struct pawl_error unreported;
    if (!identity_finish(&identity, s->cache_identity, is_loaded ? err : &unreported) || !is_loaded)
        return false;
    checkpoint_close(s->checkpoint);
    checkpoint_close(s->draft.checkpoint);
    s->checkpoint = s->draft.checkpoint = NULL;
    return true;
}

bool setup_load(struct setup *s, struct pawl_error *err) {
    if (!s->ranks) return load_own(s, err);
    if (!ranks_agree(s->ranks, load_own(s, err) && passes_prepare(s, err), err)) return false;
    s->ranks->link->options.timeout_ms = s->ranks->timeout_ms;
    return s->assists || device_start(s, err);
}

void setup_close(struct setup *s) {
    device_stop(s);
    close_own(s);
    ranks_destroy(s->ranks);
    s->ranks = NULL;
}

bool setup_check_tokens(const struct setup *s, const int32_t *ids, size_t n_ids, const char *field,
                        struct pawl_error *err) {
    for (size_t i = 0; i < n_ids; i++)
        if (ids[i] < 0 || ids[i] >= s->info.vocab_size)
            return error_field(err, field, "%s has token id %d, but this model's ids are 0 to %d",
                               field, ids[i], s->info.vocab_size - 1);
    return true;
}

bool pawl_options_check(const struct pawl_options *options, struct pawl_error *err) {
    struct setup s = {0};
    struct pawl_options opt;
    enum weights_quant quant;
    const bool ok = setup_read_options(&opt, options, err) && read_quant(&quant, opt.quant, err) &&
                    setup_adopt_hooks(&s, &opt, err) && open_backend(&s, &opt, err);
    setup_close(&s);
    return ok;
}

struct pawl_info *pawl_inspect(const struct pawl_options *options, struct pawl_error *err) {
    struct setup s = {0};
    struct pawl_info *info = NULL; /* the strings that it points to are static */
    if (open_among_ranks(&s, options, false, err)) info = mem_copy(&s.info, sizeof s.info, err);
    setup_close(&s);
    return info;
}
