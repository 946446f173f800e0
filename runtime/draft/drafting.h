/* drafting.h: the part of a step that comes before the model's pass. Calls the drafters, checks
 * what they return, and settles how many drafts each request verifies.
 *
 * Threads: the engine thread only. */
#ifndef RUNTIME_DRAFT_DRAFTING_H
#define RUNTIME_DRAFT_DRAFTING_H

#include "runtime/draft/depth.h"
#include "runtime/pass.h"

struct drafting {
    const struct setup *setup;
    struct pawl_drafter first; /* with no functions if suffix matching is all there is */
    struct depth depth;
    struct draft_sequence **all, **open; /* that speculate; that may get another round */
    struct pawl_draft **shown;
    struct arena memory;
};

/* drafting_free accepts a zeroed struct. */
bool drafting_init(struct drafting *d, struct pass *pass, struct pawl_error *err);
void drafting_free(struct drafting *d);

/* Takes all the requests that hold blocks, with draft.n_room set. Leaves drafts after their tokens,
 * and sets draft.n_verified. The step has n_planned_rows without them, n_decoding for replies. */
void drafting_run(struct drafting *d, struct pawl_request *const requests[], int n_requests,
                  int n_decoding, int n_planned_rows);

/* The request is losing its blocks. */
void drafting_release(struct drafting *d, struct pawl_request *r);

/* Its last tokens have been taken back, after a release. */
void drafting_rewind(struct pawl_request *r);

#endif
