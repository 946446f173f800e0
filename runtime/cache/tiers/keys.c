#include "runtime/cache/tiers/keys.h"

#include "base/digest.h"
#include "base/mem.h"
#include "base/util.h"

#include <assert.h>
#include <string.h>

enum key_kind { KEY_SALT, KEY_PAGE, KEY_SNAPSHOT };

static struct item_key derive(struct item_key parent, uint8_t kind, const void *data,
                              size_t n_bytes) {
    struct digest d = digest_start(DIGEST_SHA256);
    digest_add(&d, &parent, sizeof parent);
    digest_add(&d, &kind, sizeof kind);
    digest_add(&d, data, n_bytes);
    struct item_key key;
    digest_words(key.words, d);
    return key;
}

/* Of the tokens that n_positions depend on. */
static size_t token_bytes(int n_positions) { return ((size_t)n_positions + 1) * sizeof(int32_t); }

bool keys_init(struct keys *k, const struct setup *s, struct pawl_error *err) {
    memcpy(k->identity.words, s->cache_identity, sizeof k->identity.words);
    k->context = s->info.context;
    for (struct chain *c = k->chains; c < k->chains + KEYS_N_CHAINS; c++) {
        c->page_tokens = s->pool.page_tokens;
        c->keys = mem_array((size_t)(k->context / c->page_tokens) + 1, sizeof *c->keys, err);
        c->tokens = c->keys ? mem_alloc(token_bytes(k->context), err) : NULL;
        if (!c->tokens) return false;
    }
    return true;
}

void keys_free(struct keys *k) {
    for (struct chain *c = k->chains; c < k->chains + KEYS_N_CHAINS; c++) {
        mem_free(c->keys);
        mem_free(c->tokens);
    }
}

static int pages_to_compare(const struct chain *c, struct cache_text text) {
    return min_int(c->n_pages, text.n_positions / c->page_tokens);
}

static int count_common_pages(const struct chain *c, struct cache_text text) {
    if (!cache_salts_equal(c->text.salt, text.salt)) return 0;
    int n = 0;
    for (int at = 0; n < pages_to_compare(c, text); n++, at += c->page_tokens)
        if (memcmp(c->tokens + at, text.tokens + at, token_bytes(c->page_tokens)) != 0) break;
    return n;
}

struct chain *keys_of(struct keys *k, struct cache_text text) {
    assert(text.n_positions <= k->context);
    struct chain *nearest = k->chains, *oldest = k->chains;
    int n_common = 0;
    for (struct chain *c = k->chains; c < k->chains + KEYS_N_CHAINS; c++) {
        const int n = count_common_pages(c, text);
        if (n > n_common) nearest = c, n_common = n;
        if (c->last_use < oldest->last_use) oldest = c;
    }

    const bool forks = !n_common || n_common < pages_to_compare(nearest, text);
    struct chain *c = forks ? oldest : nearest;
    if (forks) {
        memmove(c->keys, nearest->keys, ((size_t)n_common + 1) * sizeof *c->keys);
        memmove(c->tokens, nearest->tokens, token_bytes(n_common * c->page_tokens));
        c->keys[0] = derive(k->identity, KEY_SALT, &text.salt, sizeof text.salt);
        c->n_pages = n_common;
    }
    c->text = text;
    c->last_use = ++k->n_uses;
    return c;
}

struct item_key chain_key(struct chain *c, int n_pages) {
    assert(n_pages * c->page_tokens <= c->text.n_positions);
    const size_t n_bytes = token_bytes(c->page_tokens);
    for (; c->n_pages < n_pages; c->n_pages++) {
        const int at = c->n_pages * c->page_tokens;
        memcpy(c->tokens + at, c->text.tokens + at, n_bytes);
        c->keys[c->n_pages + 1] = derive(c->keys[c->n_pages], KEY_PAGE, c->tokens + at, n_bytes);
    }
    return c->keys[n_pages];
}

struct item_id chain_page(struct chain *c, int page) {
    const struct item_key key = chain_key(c, page + 1);
    return (struct item_id){key, c->keys[page], .n_positions = (page + 1) * c->page_tokens};
}

struct item_id chain_snapshot(struct chain *c, int n_positions) {
    const struct item_key parent = chain_key(c, n_positions / c->page_tokens);
    const int n_more = n_positions % c->page_tokens;
    const int32_t *more = c->text.tokens + (n_positions - n_more);
    return (struct item_id){derive(parent, KEY_SNAPSHOT, more, token_bytes(n_more)), parent,
                            n_positions, .is_snapshot = true};
}
