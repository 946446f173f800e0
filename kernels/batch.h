/* batch.h: one step's work, as flat arrays that a back end can upload in one piece.
 *
 * A step is a ragged batch of rows, one row a token. Prefill, decode and verification differ only
 * in how many rows a sequence has. Tables of pool blocks all lie in `blocks`, and are named by the
 * index at which they start. */
#ifndef KERNELS_BATCH_H
#define KERNELS_BATCH_H

#include <stdbool.h>
#include <stdint.h>

enum { BATCH_MAX_TOP = 20 };

/* These limits stand here since device code cannot include backend.h. */
enum { BACKEND_MAX_HEAD = 256, BACKEND_MAX_EXPERTS = 1024, BACKEND_MAX_USED = 32 };

/* A step has at most this many edits for each sequence that it could have. */
static inline int batch_edits_per_seq(int vocab_size) {
    return vocab_size > 1 << 14 ? vocab_size : 1 << 14;
}

/* A mask has a bit for each output of the head: bit t % 32 of word t / 32. A clear bit bans the
 * token. Bits beyond the last output may hold anything. */
static inline int batch_mask_words(int n_outputs) { return (n_outputs + 31) / 32; }
static inline bool mask_allows(const uint32_t *mask, int32_t t) {
    return mask[t / 32] >> t % 32 & 1;
}

/* A step that could have max_seqs sequences has at most this many masks. */
static inline int batch_most_masks(int max_seqs) { return 4 * max_seqs + 16; }

/* A recurrent op does three things for a sequence, in this order:
 *   1. It folds rows 0 .. n_fold - 1 of the log into the state, which then stands at `position`.
 *   2. It advances the state by the new rows, all but the last n_logged.
 *   3. It computes those last rows too, but leaves the state alone and writes them to the log.
 * Folding a logged row gives the bits that advancing by it would have given. A state that stands
 * at position 0 reads as zeros, whatever its blocks hold. */
struct batch_seq {
    int32_t first_row, n_rows; /* there may be no rows */
    int32_t position;          /* of the first row */
    int32_t pages_at;          /* KV pages for positions 0 .. position + n_rows - 1 */
    int32_t state_at, log_at;
    int32_t n_fold, n_logged;
    int32_t first_store, n_stores; /* in order of n_rows */
};

/* A snapshot: a copy of the state as it stands after the fold and n_rows of the new rows. */
struct batch_store {
    int32_t n_rows;
    int32_t state_at;
};

/* logit = (logit > 0 ? logit / penalty : logit * penalty) + add. At most one for each token. */
struct batch_edit {
    int32_t token;
    float penalty;
    float add; /* -INFINITY bans the token */
};

/* A row whose logits are needed. Each cut keeps all the tokens that tie at its edge. */
struct batch_sample {
    uint64_t noise_key; /* see noise.h */
    int32_t row;
    int32_t given; /* a token to score instead of picking one, or -1 */
    int32_t n_top; /* how many alternatives to report; -1 for no logprobs at all */
    int32_t first_edit, n_edits;
    int32_t first_mask_word, n_mask_words; /* a whole mask, or no words; it counts as an edit */
    int32_t top_k;                         /* 0 keeps all */
    float temperature; /* 0 picks the largest logit, and the lowest id among equals */
    float top_p, min_p;

    /* If above 0, the first cut: at this many standard deviations below the largest logit. Both
     * are those of the edited logits, less the banned, and before the temperature. */
    float top_n_sigma;
};

/* Logprobs come from the logits as the model gave them, before the edits. */
struct batch_result {
    int32_t token; /* -1 if a logit is not finite, or if every token is banned */
    float logprob;
    int32_t top_tokens[BATCH_MAX_TOP]; /* best first; the lower id first among equals */
    float top_logprobs[BATCH_MAX_TOP];
};

struct batch {
    int n_rows, n_seqs, n_samples;
    int n_blocks;                      /* at most pool_most_listed */
    const int32_t *tokens, *positions; /* [n_rows] */
    const struct batch_seq *seqs;      /* in order of their rows */
    const int32_t *blocks;
    const struct batch_store *stores;
    const struct batch_sample *samples;
    const struct batch_edit *edits;
    const uint32_t *masks;

    int first_row; /* in the whole step, of which a pipeline may run a part at a time */

    /* For a drafter's steps; otherwise zero. */
    const int32_t *sources; /* [n_rows]: the row of an earlier step that each row continues */
    int heads_per_kv;       /* of the attention ops, unless those of the first shape declared */

    /* The last n_aliases outputs of a trimmed head draw the noise of these tokens. Edits, masks and
     * results still go by the outputs' own numbers. */
    const int32_t *aliases;
    int n_aliases;

    struct batch_result *results; /* [n_samples], filled by the back end */
    float *logits;                /* NULL, or [n_samples, V] to be filled too */
};

#endif
