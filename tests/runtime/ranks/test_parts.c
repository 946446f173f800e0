#include "base/util.h"
#include "runtime/ranks/parts.h"

#include <criterion/criterion.h>

enum { CPU_READING = 12, GPU_READING = 128 };

Test(parts, a_step_stays_whole_until_overlap_repays_reading_the_weights_again) {
    for (int n = 1; n <= 26; n++) cr_assert_eq(parts_choose_rows(n, 2, CPU_READING), n);
    for (int n = 1; n <= 287; n++) cr_assert_eq(parts_choose_rows(n, 2, GPU_READING), n);
    cr_expect_eq(parts_choose_rows(27, 2, CPU_READING), 14);
    cr_expect_eq(parts_choose_rows(288, 2, GPU_READING), 128);
    cr_expect_lt(parts_choose_rows(26, 4, CPU_READING), 26, "more stages have more to gain");
}

Test(parts, of_long_steps_are_whole_bands_and_stop_growing) {
    for (int n = 300; n < 20000; n += 37) {
        cr_assert_eq(parts_choose_rows(n, 2, CPU_READING), 64, "%d rows", n);
        const int n_on_gpu = parts_choose_rows(n, 2, GPU_READING);
        cr_assert(n_on_gpu % 64 == 0 && n_on_gpu < n && n_on_gpu <= 832, "%d of %d", n_on_gpu, n);
    }
}

/* A reply with two drafts, a prompt with snapshots, a reply, and one more with drafts. */
enum { N_ROWS = 16, N_SEQS = 4, N_STORES = 5, N_SAMPLES = 9 };
static const struct batch_seq seqs[N_SEQS] = {
    {0, 3, 40, .pages_at = 1, .state_at = 2, .log_at = 3, .n_fold = 1, .n_logged = 2},
    {3, 8, 7, .pages_at = 4, .state_at = 5, .log_at = 6, .n_fold = 2, .n_stores = 4},
    {11, 1, 90, .pages_at = 7, .state_at = 8, .log_at = 9, .first_store = 4, .n_stores = 1},
    {12, 4, 20, .pages_at = 10, .state_at = 11, .log_at = 12, .n_logged = 3, .first_store = 5},
};
static const struct batch_store stores[N_STORES] = {{0, 50}, {3, 51}, {4, 52}, {8, 53}, {1, 54}};
static const int store_positions[N_STORES] = {7, 10, 11, 15, 91};
static const int sampled_rows[N_SAMPLES] = {0, 1, 2, 10, 11, 12, 13, 14, 15};

static int32_t tokens[N_ROWS], positions[N_ROWS];
static struct batch_sample samples[N_SAMPLES];
static struct batch_result results[N_SAMPLES];
static struct batch whole = {N_ROWS,
                             N_SEQS,
                             N_SAMPLES,
                             .seqs = seqs,
                             .tokens = tokens,
                             .positions = positions,
                             .stores = stores,
                             .samples = samples,
                             .results = results};

static struct batch cut(int first_row, int n_rows) {
    static struct batch_seq seq_room[N_SEQS];
    static struct batch_store store_room[N_STORES];
    static struct batch_sample sample_room[N_SAMPLES];
    for (int i = 0; i < N_SAMPLES; i++)
        samples[i] = (struct batch_sample){.noise_key = (uint64_t)i, .row = sampled_rows[i]};
    return parts_cut(&whole, first_row, n_rows,
                     (struct part_room){seq_room, store_room, sample_room});
}

/* Calls `check` on each part in turn, for every size of part. Returns how many items it counted,
 * which must be as many at each size. */
static int count_in_parts(void (*check)(const struct batch *part, int *n_seen)) {
    int n_seen = 0;
    for (int n_rows = 1; n_rows <= N_ROWS + 1; n_rows++) {
        const int n_before = n_seen;
        n_seen = 0;
        for (int first = 0; first < N_ROWS;) {
            const struct batch part = cut(first, n_rows);
            cr_assert(part.first_row == first && part.n_rows >= min_int(n_rows, N_ROWS - first));
            check(&part, &n_seen);
            first += part.n_rows;
        }
        cr_assert(n_rows == 1 || n_seen == n_before, "in parts of %d rows", n_rows);
    }
    return n_seen;
}

static void check_rows(const struct batch *part, int *n_seen) {
    cr_assert(part->tokens == tokens + *n_seen && part->positions == positions + *n_seen);
    for (const struct batch_seq *s = part->seqs; s < part->seqs + part->n_seqs; s++) {
        const struct batch_seq *own = &seqs[s->pages_at / 3];
        const int n_done = *n_seen - own->first_row;
        cr_assert(s->n_rows > 0 && n_done >= 0 && n_done + s->n_rows <= own->n_rows);
        cr_assert_eq(part->first_row + s->first_row, *n_seen);
        cr_assert_eq(s->position, own->position + n_done);
        cr_assert(s->state_at == own->state_at && s->log_at == own->log_at);
        cr_assert_eq(s->n_fold, n_done ? 0 : own->n_fold, "a log is folded once");
        cr_assert(s->n_logged == own->n_logged && (!s->n_logged || s->n_rows == own->n_rows));
        *n_seen += s->n_rows;
    }
    cr_assert_eq(*n_seen, part->first_row + part->n_rows);
}

Test(parts, have_each_row_once_in_its_sequence_and_at_its_position) {
    cr_expect_eq(count_in_parts(check_rows), N_ROWS);
}

Test(parts, grow_only_to_keep_drafts_together) {
    static const int ends[N_ROWS] = {3, 3, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 16, 16, 16, 16};
    for (int n = 1; n <= N_ROWS; n++) cr_expect_eq(cut(0, n).n_rows, ends[n - 1], "%d rows", n);
}

static void check_stores(const struct batch *part, int *n_seen) {
    for (const struct batch_seq *s = part->seqs; s < part->seqs + part->n_seqs; s++) {
        for (int i = 0; i < s->n_stores; i++, ++*n_seen) {
            const struct batch_store store = part->stores[s->first_store + i];
            cr_assert(*n_seen < N_STORES && store.state_at == stores[*n_seen].state_at);
            cr_assert(is_below(store.n_rows, s->n_rows + 1));
            cr_assert_eq(s->position + store.n_rows, store_positions[*n_seen]);
        }
    }
}

Test(parts, take_each_snapshot_once_at_its_position_even_on_a_cut) {
    cr_expect_eq(count_in_parts(check_stores), N_STORES);
}

static void check_samples(const struct batch *part, int *n_seen) {
    cr_assert_eq(part->results, whole.results ? results + *n_seen : NULL);
    for (int i = 0; i < part->n_samples; i++, ++*n_seen) {
        cr_assert_eq(part->samples[i].noise_key, (uint64_t)*n_seen);
        cr_assert(is_below(part->samples[i].row, part->n_rows));
        cr_assert_eq(part->first_row + part->samples[i].row, sampled_rows[*n_seen]);
    }
}

Test(parts, put_each_samples_result_where_the_whole_has_it) {
    cr_expect_eq(count_in_parts(check_samples), N_SAMPLES);
    whole.results = NULL; /* as on a further rank */
    cr_expect_eq(count_in_parts(check_samples), N_SAMPLES);
}
