#include "runtime/ranks/options.h"

#include "base/file.h"
#include "runtime/draft/source.h"

#include <stdio.h>

enum { DEFAULT_TIMEOUT_S = 60, LOADING_TIMEOUTS = 30 };

/* Where a path is too long for this, it is for the system too. */
struct told_text {
    bool is_given;
    char text[PATH_MAX];
};

/* clang-format off */
#define TOLD_TEXTS(X) X(model) X(synthetic) X(draft) X(tuning) X(quant) X(kv_type) X(pipeline_layers)
/* clang-format on */

struct told_options {
    struct pawl_options numbers;
#define MEMBER(name) struct told_text name;
    TOLD_TEXTS(MEMBER)
#undef MEMBER
};

static const char *text_of(const struct told_text *t) { return t->is_given ? t->text : NULL; }

/* What is a rank's own affair stays as it was given, and is rank 0's where it was not. */
static void adopt(struct pawl_options *opt, const struct told_options *told) {
    const struct pawl_options own = *opt, *theirs = &told->numbers;
    const char *draft = text_of(&told->draft), *tuning = text_of(&told->tuning);
    *opt = (struct pawl_options){
        .size = sizeof *opt,
        .device = own.device,
        .observer = own.observer,
        .model = own.model && told->model.is_given ? own.model : text_of(&told->model),
        .draft = draft_names_model(own.draft) && draft_names_model(draft) ? own.draft : draft,
        .tuning = own.tuning                      ? own.tuning
                  : tuning && file_exists(tuning) ? tuning
                                                  : NULL,
        .threads = own.threads ? own.threads : theirs->threads,
        .memory = own.memory ? own.memory : theirs->memory,

        .synthetic = text_of(&told->synthetic),
        .quant = text_of(&told->quant),
        .kv_type = text_of(&told->kv_type),
        .context = theirs->context,
        .max_batch = theirs->max_batch,
        .chunk = theirs->chunk,
        .fast_prefill = theirs->fast_prefill,
        .draft_depth = theirs->draft_depth,
        .draft_vocab = theirs->draft_vocab,
        .no_prefix_cache = theirs->no_prefix_cache,
        .tensor_parallel = theirs->tensor_parallel,
        .pipeline_parallel = theirs->pipeline_parallel,
        .pipeline_layers = text_of(&told->pipeline_layers),
        .rank_timeout = theirs->rank_timeout,
    };
}

static double timeout_ms(const struct pawl_options *opt) {
    return 1e3 * (opt->rank_timeout > 0 ? opt->rank_timeout : DEFAULT_TIMEOUT_S);
}

double ranks_loading_timeout_ms(const struct pawl_options *opt) {
    return LOADING_TIMEOUTS * timeout_ms(opt);
}

bool ranks_share_options(struct ranks *r, struct pawl_options *opt, struct pawl_error *err) {
    struct told_options *told = arena_array(&r->memory, 1, sizeof *told, err);
    if (!ranks_agree(r, told != NULL, err) || !told) return false;
    struct pawl_options own = *opt;
    if (own.drafter) own.draft = "suffix"; /* to the others, both are drafts from nowhere */
    told->numbers = own;
#define WRITE(name)                                                                                \
    if ((told->name.is_given = own.name != NULL))                                                  \
        snprintf(told->name.text, sizeof told->name.text, "%s", own.name);
    TOLD_TEXTS(WRITE)
#undef WRITE
    link_broadcast(r->link, told, sizeof *told);
    if (!link_status(r->link, err)) return false;
    if (r->rank) adopt(opt, told);
    r->timeout_ms = timeout_ms(opt);
    r->link->options.timeout_ms = ranks_loading_timeout_ms(opt);

    bool ok = topology_read(&r->topology, opt, err);
    if (ok && topology_ranks(&r->topology) != r->link->n_ranks)
        ok = error_field(err, "tensor_parallel",
                         "tensor_parallel times --pipeline-parallel is %d, but %d process%s been "
                         "started",
                         topology_ranks(&r->topology), r->link->n_ranks,
                         r->link->n_ranks == 1 ? " has" : "es have");
    return ranks_agree(r, ok, err);
}
