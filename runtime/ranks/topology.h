/* topology.h: how many ranks there are, and which layers each has. Pure functions.
 *
 * Each n_shards neighbouring ranks are a stage. Stages are numbered as their ranks are, and stage 0
 * has the model's *last* layers: logits and drafts are then made where the scheduler is. */
#ifndef RUNTIME_RANKS_TOPOLOGY_H
#define RUNTIME_RANKS_TOPOLOGY_H

#include "base/error.h"
#include "base/util.h"
#include "runtime/pawl.h"

struct topology {
    int n_shards, n_stages;
    int n_layers[PAWL_MAX_RANKS]; /* of each stage; all 0 until they are given or chosen */
};

static inline int topology_ranks(const struct topology *t) { return t->n_shards * t->n_stages; }

/* From tensor_parallel, pipeline_parallel and pipeline_layers. */
bool topology_read(struct topology *t, const struct pawl_options *opt, struct pawl_error *err);

/* Against a model of n_layers. */
bool topology_check(const struct topology *t, int n_layers, struct pawl_error *err);

/* What a pipeline has to place, and the room for it. */
struct topology_load {
    int n_layers;
    const size_t *layer_bytes;
    size_t first_bytes, last_bytes;    /* that go with the first layer, and with the last */
    size_t room_bytes[PAWL_MAX_RANKS]; /* of each stage */
};

/* Unless they were given, chooses the layers so that the fullest stage is as empty as can be. */
bool topology_choose(struct topology *t, const struct topology_load *load, struct pawl_error *err);

struct stretch topology_layers(const struct topology *t, int rank);

#endif
