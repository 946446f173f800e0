#include "server/http/quota.h"

void quota_set(struct quota *q, size_t *share, size_t n_bytes) {
    atomic_fetch_add(&q->n_bytes, n_bytes - *share); /* wraps to a subtraction */
    *share = n_bytes;
}

bool quota_ask(struct quota *q, size_t *share, size_t n_bytes) {
    const size_t n_before = *share;
    quota_set(q, share, n_bytes);
    if (n_bytes <= n_before || n_bytes <= QUOTA_SMALL_BYTES ||
        atomic_load(&q->n_bytes) <= q->max_bytes)
        return true;
    quota_set(q, share, n_before);
    return false;
}
