/* trie.h: a set of tokens as a tree of their bytes, laid out in the order of a walk. */
#ifndef RUNTIME_GRAMMAR_TRIE_H
#define RUNTIME_GRAMMAR_TRIE_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

struct trie_node {
    uint32_t after; /* the first node that is not beneath it */
    uint32_t token; /* that ends here, or the trie's no_token */
    uint16_t depth; /* the number of bytes before its own */
    uint8_t byte;
};

/* Tokens with the same bytes are siblings. A zeroed struct is an empty trie. */
struct trie {
    struct trie_node *nodes;
    uint32_t n_nodes;
};

struct trie_token {
    const char *bytes;
    uint32_t id;
    uint16_t n_bytes; /* at least 1 */
};

/* Sorts the tokens. mem_free(t->nodes) frees the result. */
bool trie_build(struct trie *t, struct trie_token tokens[], size_t n_tokens, uint32_t no_token,
                struct pawl_error *err);

#endif
