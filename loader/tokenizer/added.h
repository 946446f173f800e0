/* added.h: a set of added tokens, and the search for them in a text.
 *
 * A zeroed struct is an empty set. Threads: any number at once, after the last token is put in. */
#ifndef LOADER_TOKENIZER_ADDED_H
#define LOADER_TOKENIZER_ADDED_H

#include "loader/tokenizer/tokenizer.h"

/* This bounds the work that a search does at each byte of a text. */
enum { ADDED_MAX_TOKEN_BYTES = 1024 };

struct added_token {
    int32_t id;
    bool is_control;
    bool single_word;    /* does not match next to a letter, a digit or an underscore */
    bool lstrip, rstrip; /* swallows the white space on that side */
};

/* A trie over bytes. Links are indices into `nodes`, and 0 is none. */
struct added_set {
    uint32_t roots[256];
    struct added_node *nodes;
    size_t n_nodes, capacity;
};

/* The text must be valid UTF-8, and not empty. It replaces a token with the same text. */
bool added_put(struct added_set *set, const char *text, size_t n_bytes, struct added_token token,
               struct pawl_error *err);
void added_free(struct added_set *set);

/* A search in progress. The caller sets the first members, and zeroes the rest. */
struct added_search {
    const char *text; /* may be invalid UTF-8 */
    size_t n_bytes;
    const struct text_span *plain; /* as in struct tokenizer_input; dropped as they are passed */
    size_t n_plain;
    bool control_only; /* find only control tokens, and ignore their flags */
    size_t at;         /* where the last token ended */
};

/* Finds the leftmost, then longest, token after the last one. Returns its id, or -1. `where`
 * includes the white space that the token swallows. */
int32_t added_next(const struct added_set *set, struct text_span *where, struct added_search *s);

#endif
