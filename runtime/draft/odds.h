/* odds.h: how likely a drafter's drafts are to be accepted, learnt from those that were checked.
 *
 * A drafter's confidence is only a label: the chance is what became of earlier drafts with about
 * that label, shifted by how this sequence has fared against the others. Zeroed structs know
 * nothing, and take the confidence at its word. */
#ifndef RUNTIME_DRAFT_ODDS_H
#define RUNTIME_DRAFT_ODDS_H

#include <stdbool.h>

enum { ODDS_BINS = 14 };

/* Of one drafter, over all sequences. */
struct odds {
    struct {
        float n_hits, n_tries;
    } bins[ODDS_BINS];
    float miss_rate, n_tries;
};

/* Of one drafter on one sequence. */
struct luck {
    float shift; /* of the log of the odds */
    float miss_rate;
    bool is_known;
};

/* The chance of a draft, given that those before it are accepted. */
float odds_chance(const struct odds *o, const struct luck *luck, float confidence);

/* The same for a draft that has yet to be made. */
float odds_hope(const struct odds *o, const struct luck *luck);

void odds_note(struct odds *o, struct luck *luck, float confidence, bool hit);

/* The drafter was asked, and had no draft. */
void odds_note_blank(struct odds *o, struct luck *luck);

#endif
