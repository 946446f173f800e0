/* setup.h: everything that an engine gets from its options and its model's files. Read-only once
 * loaded, apart from the back end, the draft head and the policy's state, which belong to the
 * engine thread. */
#ifndef RUNTIME_SETUP_H
#define RUNTIME_SETUP_H

#include "base/clock.h"
#include "runtime/cache/marks.h"
#include "runtime/draft/source.h"
#include "runtime/sched/policy.h"

/* The default chunk. A pipeline fills and drains once in a step, so its steps are longer. */
enum { SETUP_USUAL_CHUNK = 512, SETUP_PIPELINE_CHUNK = 2048 };

/* Where the parts of a sequence's table of blocks start. The model's recurrent state is first. */
struct sequence_table {
    int drafter_state_at, spare_state_at; /* for a draft model that has one too */
    int log_at;                           /* of drafts that wait to be accepted */
    int pages_at;
};

/* The options that pawl_info does not show. 0 is the default, or no limit. */
struct engine_limits {
    double chunk_ms, queue_timeout_s;
    int max_queue;
};

struct setup {
    struct pawl_info info;
    struct pawl_sampling sampling; /* the model's defaults */
    struct pool_shape pool;        /* with all the ranks' shares of a block */
    struct sequence_table table;
    enum weights_quant quant;
    char *cache_dir;            /* or NULL */
    uint64_t cache_identity[2]; /* with a cache_dir, once loaded: see cache/tiers/identity.h */
    struct engine_limits limits;
    struct policy policy;
    struct pawl_observer observer;
    const double *virtual_ms; /* the clock of a replay; or NULL */

    struct checkpoint *checkpoint; /* until the weights are loaded */
    struct tokenizer *tokenizer;
    struct generation generation;
    struct chat *chat;
    struct lexicon *lexicon; /* filled in at first need */
    struct landmarks landmarks;
    struct backend *backend;
    struct model *model;
    struct draft_source draft;

    struct ranks *ranks; /* NULL if this is the only one. The model is then this rank's share. */
    bool assists;        /* set before setup_open, on all ranks but the first */
};

/* Reads and checks all but the weights' data, and divides the memory. `s` must not move after
 * this. setup_close accepts a zeroed struct, and one that either call failed on. */
bool setup_open(struct setup *s, const struct pawl_options *options, struct pawl_error *err);
bool setup_load(struct setup *s, struct pawl_error *err);
void setup_close(struct setup *s);

/* The first part of setup_open, for the shapes of a model that need not fit and will not be loaded.
 * It leaves `info` and `pool` empty. Under tensor_parallel the shapes are the first shard's. */
bool setup_declare(struct setup *s, const struct pawl_options *options, struct pawl_error *err);

/* Parts of setup_open that a stand-in needs too. The first copies the caller's options in this
 * library's size, checks them and fills in defaults. The last takes the policy, the observer and
 * the limits. */
bool setup_read_options(struct pawl_options *out, const struct pawl_options *theirs,
                        struct pawl_error *err);
int setup_most_rows(const struct pawl_options *opt, const struct draft_source *d);
bool setup_adopt_hooks(struct setup *s, const struct pawl_options *opt, struct pawl_error *err);

static inline double setup_now_ms(const struct setup *s) {
    return s->virtual_ms ? *s->virtual_ms : clock_ms();
}

/* Of a mask that serves the model and its drafter alike; and of all those that a pass can have. */
int setup_mask_words(const struct setup *s);
size_t setup_mask_bytes(const struct setup *s);

/* Blames `field` for the first id that the model has no row for. */
bool setup_check_tokens(const struct setup *s, const int32_t *ids, size_t n_ids, const char *field,
                        struct pawl_error *err);

static inline bool setup_is_end_token(const struct setup *s, int32_t token) {
    for (int i = 0; i < s->generation.n_end_tokens; i++)
        if (s->generation.end_tokens[i] == token) return true;
    return false;
}

#endif
