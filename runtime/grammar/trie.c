#include "runtime/grammar/trie.h"

#include "base/mem.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

static int compare_tokens(const void *left, const void *right) {
    const struct trie_token *a = left, *b = right;
    const int order = memcmp(a->bytes, b->bytes, min_size(a->n_bytes, b->n_bytes));
    return order ? order : a->n_bytes - b->n_bytes;
}

/* How many nodes token i shares with the one before it. Its last node is always its own. */
static int n_shared(const struct trie_token tokens[], size_t i) {
    const int most = i > 0 ? min_int(tokens[i - 1].n_bytes, tokens[i].n_bytes - 1) : 0;
    int n = 0;
    while (n < most && tokens[i - 1].bytes[n] == tokens[i].bytes[n]) n++;
    return n;
}

bool trie_build(struct trie *t, struct trie_token tokens[], size_t n_tokens, uint32_t no_token,
                struct pawl_error *err) {
    qsort(tokens, n_tokens, sizeof *tokens, compare_tokens);
    size_t n_nodes = 0;
    for (size_t i = 0; i < n_tokens; i++)
        n_nodes += (size_t)(tokens[i].n_bytes - n_shared(tokens, i));
    t->nodes = mem_array(n_nodes, sizeof *t->nodes, err);
    if (!t->nodes) return false;

    for (size_t i = 0; i < n_tokens; i++) {
        for (int depth = n_shared(tokens, i); depth < tokens[i].n_bytes; depth++)
            t->nodes[t->n_nodes++] = (struct trie_node){.token = no_token,
                                                        .depth = (uint16_t)depth,
                                                        .byte = (uint8_t)tokens[i].bytes[depth]};
        t->nodes[t->n_nodes - 1].token = tokens[i].id;
    }
    for (uint32_t i = t->n_nodes; i-- > 0;) {
        uint32_t after = i + 1;
        while (after < t->n_nodes && t->nodes[after].depth > t->nodes[i].depth)
            after = t->nodes[after].after;
        t->nodes[i].after = after;
    }
    return true;
}
