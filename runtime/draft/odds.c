#include "runtime/draft/odds.h"

#include <math.h>

#define PRIOR_TRIES 2.0f /* how many drafts the drafter's own word is worth */
#define BIN_MEMORY 0.99f
#define LUCK_MEMORY 0.98f

/* Each bin has 1 / sqrt(2) of the doubt of the one before. */
static int bin_of(float confidence) {
    return (int)fminf(-2 * log2f(fmaxf(1 - confidence, 1e-6f)), ODDS_BINS - 1);
}

float odds_chance(const struct odds *o, const struct luck *luck, float confidence) {
    const int b = bin_of(confidence);
    const float p = (o->bins[b].n_hits + PRIOR_TRIES * fminf(confidence, 0.99f)) /
                    (o->bins[b].n_tries + PRIOR_TRIES);
    const float shifted = p * expf(luck->shift);
    return shifted / (shifted + 1 - p);
}

float odds_hope(const struct odds *o, const struct luck *luck) {
    return 1 - (luck->is_known ? luck->miss_rate : o->miss_rate);
}

static void note_outcome(struct odds *o, struct luck *luck, bool hit) {
    if (!luck->is_known) luck->miss_rate = o->miss_rate;
    o->n_tries = fminf(o->n_tries + 1, 32);
    luck->miss_rate += ((float)!hit - luck->miss_rate) / fminf(o->n_tries + 1, 16);
    luck->is_known = true;
    o->miss_rate += ((float)!hit - o->miss_rate) / (o->n_tries + 1);
}

void odds_note_blank(struct odds *o, struct luck *luck) { note_outcome(o, luck, false); }

void odds_note(struct odds *o, struct luck *luck, float confidence, bool hit) {
    const float surprise = (float)hit - odds_chance(o, luck, confidence);
    luck->shift = LUCK_MEMORY * luck->shift + 0.4f * surprise;

    note_outcome(o, luck, hit);

    const int b = bin_of(confidence);
    o->bins[b].n_hits = BIN_MEMORY * o->bins[b].n_hits + (float)hit;
    o->bins[b].n_tries = BIN_MEMORY * o->bins[b].n_tries + 1;
}
