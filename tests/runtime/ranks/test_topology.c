#include "runtime/ranks/topology.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

static bool read_flags(struct topology *t, int n_shards, int n_stages, const char *layers,
                       struct pawl_error *err) {
    const struct pawl_options opt = {
        .tensor_parallel = n_shards, .pipeline_parallel = n_stages, .pipeline_layers = layers};
    return topology_read(t, &opt, err);
}

static void expect_refusal(bool ok, const struct pawl_error *err, const char *words) {
    cr_assert_not(ok, "%s", words);
    cr_expect(err->status == PAWL_BAD_INPUT && strstr(err->message, words), "%s", err->message);
}

Test(topology, neighbours_share_a_stage_and_rank_0_has_the_last_layers) {
    static const struct stretch wanted[] = {{19, 3}, {19, 3}, {5, 14}, {5, 14}, {0, 5}, {0, 5}};
    struct topology t;
    struct pawl_error err;

    cr_assert(read_flags(&t, 2, 3, "3,14,5", &err) && topology_check(&t, 22, &err));

    cr_assert_eq(topology_ranks(&t), 6);
    for (int rank = 0; rank < 6; rank++) {
        const struct stretch got = topology_layers(&t, rank);
        cr_expect(got.first == wanted[rank].first && got.n == wanted[rank].n, "rank %d", rank);
    }
}

Test(topology, has_from_1_to_32_ranks) {
    struct topology t;
    struct pawl_error err;
    cr_expect(read_flags(&t, 0, 0, NULL, &err) && topology_ranks(&t) == 1);
    cr_expect(read_flags(&t, 8, 4, NULL, &err) && topology_ranks(&t) == 32);
    expect_refusal(read_flags(&t, 3, 11, NULL, &err), &err, "is 33, but pawl runs on at most 32");
}

Test(topology, layers_that_are_not_a_count_for_each_stage_are_refused) {
    static const char *const malformed[] = {
        "",
        ",",
        "3,",
        ",3",
        "3,,4",
        "3,0",
        "3,-4",
        "3,+4",
        "3, 4",
        "3;4",
        "3,4x",
        "0-3",
        "1.5,2",
        "3,4294967300",
        "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1"};
    struct topology t;
    struct pawl_error err;
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        expect_refusal(read_flags(&t, 1, 2, malformed[i], &err), &err, "as in 10,14");
    expect_refusal(read_flags(&t, 1, 2, "7", &err), &err, "1 stage, but --pipeline-parallel is 2");
    expect_refusal(read_flags(&t, 1, 2, "1,2,3", &err), &err, "3 stages, but");
}

Test(topology, stages_must_suit_the_models_layers) {
    struct topology t;
    struct pawl_error err;
    cr_assert(read_flags(&t, 1, 5, NULL, &err));
    cr_expect(topology_check(&t, 5, &err));
    expect_refusal(topology_check(&t, 4, &err), &err, "from 1 to 4");

    cr_assert(read_flags(&t, 1, 2, "3,4", &err));
    expect_refusal(topology_check(&t, 6, &err), &err, "6 layers, not to 7");
    expect_refusal(topology_check(&t, 8, &err), &err, "8 layers, not to 7");
}

static struct topology choose(int n_stages, const char *given, const struct topology_load *load) {
    struct topology t;
    struct pawl_error err;
    cr_assert(read_flags(&t, 1, n_stages, given, &err) && topology_choose(&t, load, &err));
    return t;
}

static const size_t even_layers[] = {10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10};

Test(topology, layers_that_are_given_stay_whatever_the_room) {
    const struct topology t =
        choose(2, "11,1", &(struct topology_load){12, even_layers, .room_bytes = {1, 1000}});
    cr_expect(t.n_layers[0] == 11 && t.n_layers[1] == 1);
}

Test(topology, a_little_less_room_moves_no_layer_and_no_room_leaves_one) {
    struct topology_load load = {11, even_layers, .room_bytes = {1000, 990}};
    const int n_before = choose(2, NULL, &load).n_layers[0];
    load.room_bytes[0] = 980;
    cr_expect_eq(choose(2, NULL, &load).n_layers[0], n_before);
    load.room_bytes[0] = 0;
    cr_expect_eq(choose(2, NULL, &load).n_layers[0], 1);
}

static double fullness(const struct topology_load *load, int stage, int first, int end) {
    size_t n_bytes = (first ? 0 : load->first_bytes) + (stage ? 0 : load->last_bytes);
    for (int i = first; i < end; i++) n_bytes += load->layer_bytes[i];
    return (double)n_bytes / (double)load->room_bytes[stage];
}

/* Tries every way to put the layers before `end` on the stages from this one on. */
static double least_fullest(const struct topology_load *load, int stage, int n_stages, int end) {
    if (stage == n_stages - 1) return fullness(load, stage, 0, end);
    double least = INFINITY;
    for (int first = n_stages - 1 - stage; first < end; first++)
        least = fmin(least, fmax(fullness(load, stage, first, end),
                                 least_fullest(load, stage + 1, n_stages, first)));
    return least;
}

Test(topology, no_other_split_has_an_emptier_fullest_stage) {
    for (uint64_t seed = 0; seed < 300; seed++) {
        const int n_stages = 1 + (int)(seed % 5);
        size_t layer_bytes[12];
        struct topology_load load = {n_stages + (int)(random_at(seed, 0) % 8), layer_bytes,
                                     random_at(seed, 1) % 300,
                                     .last_bytes = random_at(seed, 2) % 300};
        for (size_t i = 0; i < 12; i++) layer_bytes[i] = 1 + random_at(seed, 10 + i) % 100;
        for (size_t i = 0; i < 5; i++) /* sixteenths of the largest, which are not rounded */
            load.room_bytes[i] = 1024 >> random_at(seed, 30 + i) % 4;

        const struct topology t = choose(n_stages, NULL, &load);

        double fullest = 0;
        int end = load.n_layers;
        for (int stage = 0; stage < n_stages; stage++) {
            const struct stretch own = topology_layers(&t, stage);
            cr_assert(own.n > 0 && own.first + own.n == end);
            fullest = fmax(fullest, fullness(&load, stage, own.first, end));
            end = own.first;
        }
        cr_assert_eq(fullest, least_fullest(&load, 0, n_stages, load.n_layers), "%d", (int)seed);
    }
}
