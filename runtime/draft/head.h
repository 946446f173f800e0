/* head.h: the trimmed output head that drafts come from.
 *
 * The output head is most of what a draft would read, and most of its rows are for rare tokens. The
 * trimmed one has the first rows, which BPE gives to the commonest tokens, in 4 bits. After them
 * come slots for exact copies of later rows: the added tokens for good, and otherwise the tokens
 * that sequences have used lately. A token that has no row is never drafted, and that is all.
 *
 * Among shards, a token can only take a slot of the shard that has its row of the whole head.
 *
 * Threads: the engine thread only, once it is loaded. */
#ifndef RUNTIME_DRAFT_HEAD_H
#define RUNTIME_DRAFT_HEAD_H

#include "loader/tokenizer/tokenizer.h"
#include "runtime/models/model.h"

struct pass;

struct draft_head {
    const struct matrix *whole, *matrix; /* the same, if there is too little to trim */
    struct weights_slice parts[2];
    int n_fixed, n_slots;
    int32_t *slot_tokens; /* [n_slots] */
    int32_t *token_slots; /* for the tokens from n_fixed on; -1 for none */
    struct head_slot *slots;
    bool *slot_bits; /* of the mask that is being adapted */
    int n_shards;
    int hands[LINK_MAX_RANKS]; /* where the search for a slot to reuse goes on, among a shard's */
    int32_t *stale;            /* slots whose weights are not yet their token's */
    int n_stale;
    struct arena memory;
};

/* Declares a head with n_fixed rows and an eighth as many slots, and makes it the model's. */
struct draft_head *head_create(struct backend *be, struct model *m, const struct tokenizer *t,
                               int n_fixed, int n_shards, struct pawl_error *err);
void head_destroy(struct draft_head *h);

/* Gives each of these tokens a row, if need be that of the one unused the longest. */
void head_note(struct draft_head *h, const int32_t *tokens, int n_tokens);

/* Copies the weights of the rows that have changed hands. Comes before a pass that samples. */
void head_refresh(struct draft_head *h, struct pass *p);
forward_fn head_copy_rows; /* its pass */

/* Turns the samples of a pass from tokens to this head's rows. */
void head_adapt(const struct draft_head *h, struct pass *p);

int32_t head_token(const struct draft_head *h, int32_t row);

#endif
