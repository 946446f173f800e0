#include "runtime/sample/lexicon.h"

#include "base/text.h"
#include "base/util.h"

static bool has_tag(const char *bytes, size_t n_bytes) {
    static const char *const tags[] = {THINKING_OPEN, THINKING_CLOSE, TOOL_ALL_TAGS};
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (memmem(bytes, n_bytes, tags[i], strlen(tags[i]))) return true;
    return false;
}

static bool is_piece(const char *bytes, size_t n_bytes) {
    while (n_bytes && text_is_space(*bytes)) bytes++, n_bytes--;
    return !n_bytes || *bytes == '{' || memchr(bytes, '>', n_bytes) ||
           memmem(THINKING_OPEN, strlen(THINKING_OPEN), bytes, n_bytes);
}

/* The longest token wins, and a whole </think> serves whatever came before it. Of two with the
 * same bytes the later wins, since byte fallbacks come before the pieces. */
static void note_closer(struct lexicon *x, size_t lengths[], int32_t token, const char *bytes,
                        size_t n_bytes) {
    const bool is_whole = text_is(bytes, n_bytes, THINKING_CLOSE);
    for (size_t i = 0; i < COUNT_OF(x->closers); i++) {
        const bool goes_on =
            i + n_bytes <= COUNT_OF(x->closers) && memcmp(bytes, &THINKING_CLOSE[i], n_bytes) == 0;
        if (n_bytes >= lengths[i] && (is_whole || goes_on))
            x->closers[i] = token, lengths[i] = n_bytes;
    }
}

static bool find_tags(struct lexicon *x, struct pawl_error *err) {
    size_t lengths[COUNT_OF(x->closers)] = {0};
    for (size_t i = 0; i < COUNT_OF(x->closers); i++) x->closers[i] = -1;
    x->tags.n_ids = x->pieces.n_ids = 0;
    for (int32_t token = 0; token < x->vocab_size; token++) {
        size_t n_bytes;
        const char *bytes = thinking_token_bytes(x->tokenizer, token, &n_bytes);
        if (!n_bytes) continue;
        note_closer(x, lengths, token, bytes, n_bytes);
        x->has_open_token |= text_is(bytes, n_bytes, THINKING_OPEN);
        if (is_piece(bytes, n_bytes) &&
            !token_list_add(has_tag(bytes, n_bytes) ? &x->tags : &x->pieces, token, err))
            return false;
    }
    return true;
}

bool lexicon_prepare(struct lexicon *x, bool with_masker, struct pawl_error *err) {
    pthread_mutex_lock(&x->lock);
    if (!x->has_tags) x->has_tags = find_tags(x, err);
    if (x->has_tags && with_masker && !x->masker)
        x->masker = masker_create(x->tokenizer, x->vocab_size, err);
    const bool is_ready = x->has_tags && (x->masker || !with_masker);
    pthread_mutex_unlock(&x->lock);
    return is_ready;
}

void lexicon_destroy(struct lexicon *x) {
    if (!x) return;
    masker_destroy(x->masker);
    mem_free(x->tags.ids);
    mem_free(x->pieces.ids);
    pthread_mutex_destroy(&x->lock);
    mem_free(x);
}

struct lexicon *lexicon_create(const struct tokenizer *t, int vocab_size, struct pawl_error *err) {
    struct lexicon *x = mem_alloc(sizeof *x, err);
    if (!x) return NULL;
    *x = (struct lexicon){.tokenizer = t, .vocab_size = vocab_size};
    pthread_mutex_init(&x->lock, NULL);
    return x;
}
