#include "runtime/ranks/topology.h"

#include "base/mem.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Rooms are compared in steps of the largest, so that a restart seldom moves a layer. */
enum { ROOM_STEPS = 16 };

static bool read_layers(struct topology *t, const char *text, struct pawl_error *err) {
    int n = 0;
    for (const char *at = text;; at++) {
        const size_t n_digits = strspn(at, "0123456789");
        const long count = n_digits && n_digits <= 6 ? strtol(at, NULL, 10) : 0;
        at += n_digits;
        if (count < 1 || (*at && *at != ',') || n == PAWL_MAX_RANKS)
            return error_field(err, "pipeline_layers",
                               "pipeline_layers must be each stage's number of layers, as in "
                               "10,14, not \"%.80s\"",
                               text);
        t->n_layers[n++] = (int)count;
        if (!*at) break;
    }
    return n == t->n_stages ||
           error_field(err, "pipeline_layers",
                       "pipeline_layers names %d stage%s, but --pipeline-parallel is %d", n,
                       n == 1 ? "" : "s", t->n_stages);
}

bool topology_read(struct topology *t, const struct pawl_options *opt, struct pawl_error *err) {
    *t = (struct topology){.n_shards = max_int(opt->tensor_parallel, 1),
                           .n_stages = max_int(opt->pipeline_parallel, 1)};
    if (topology_ranks(t) > PAWL_MAX_RANKS)
        return error_field(err, "tensor_parallel",
                           "tensor_parallel times --pipeline-parallel is %d, but pawl runs on at "
                           "most %d ranks",
                           topology_ranks(t), PAWL_MAX_RANKS);
    return !opt->pipeline_layers || read_layers(t, opt->pipeline_layers, err);
}

bool topology_check(const struct topology *t, int n_layers, struct pawl_error *err) {
    if (t->n_stages > n_layers)
        return error_field(err, "pipeline_parallel",
                           "pipeline_parallel must be from 1 to %d, the model's number of layers, "
                           "not %d",
                           n_layers, t->n_stages);
    int n_given = 0;
    for (int i = 0; i < t->n_stages; i++) n_given += t->n_layers[i];
    return !n_given || n_given == n_layers ||
           error_field(err, "pipeline_layers",
                       "pipeline_layers must add up to the model's %d layers, not to %d", n_layers,
                       n_given);
}

/* The best way to put the first so many layers on the stages up to one. */
struct way {
    double fullest;
    int n_layers; /* on that stage */
};

static struct way best_way(const struct way *earlier, const struct topology_load *load, int end,
                           double room) {
    struct way best = {INFINITY, 0};
    double n_bytes = end == load->n_layers ? (double)load->last_bytes : 0;
    for (int first = end - 1; first >= 0; first--) {
        n_bytes += (double)load->layer_bytes[first] + (first ? 0 : (double)load->first_bytes);
        const double fullest = fmax(earlier[first].fullest, n_bytes / room);
        if (fullest < best.fullest) best = (struct way){fullest, end - first};
    }
    return best;
}

bool topology_choose(struct topology *t, const struct topology_load *load, struct pawl_error *err) {
    if (t->n_layers[0]) return true;
    const int n = load->n_layers + 1;
    struct way *ways = mem_array((size_t)(t->n_stages + 1) * (size_t)n, sizeof *ways, err);
    if (!ways) return false;
    double most_room = 1;
    for (int stage = 0; stage < t->n_stages; stage++)
        most_room = fmax(most_room, (double)load->room_bytes[stage]);

    for (int end = 1; end < n; end++) ways[t->n_stages * n + end].fullest = INFINITY;
    for (int stage = t->n_stages - 1; stage >= 0; stage--) {
        const double room = round(ROOM_STEPS * (double)load->room_bytes[stage] / most_room);
        for (int end = 0; end < n; end++)
            ways[stage * n + end] = best_way(&ways[(stage + 1) * n], load, end, fmax(room, 1));
    }
    for (int stage = 0, end = load->n_layers; stage < t->n_stages; stage++)
        end -= t->n_layers[stage] = ways[stage * n + end].n_layers;
    mem_free(ways);
    return true;
}

struct stretch topology_layers(const struct topology *t, int rank) {
    const int stage = rank / t->n_shards;
    struct stretch layers = {0, t->n_layers[stage]};
    for (int i = stage + 1; i < t->n_stages; i++) layers.first += t->n_layers[i];
    return layers;
}
