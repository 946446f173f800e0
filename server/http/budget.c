#include "server/http/budget.h"

void budget_set(struct budget *b, size_t *share, size_t n_bytes) {
    atomic_fetch_add(&b->n_bytes, n_bytes - *share); /* wraps to a subtraction */
    *share = n_bytes;
}

bool budget_ask(struct budget *b, size_t *share, size_t n_bytes) {
    const size_t n_before = *share;
    budget_set(b, share, n_bytes);
    if (n_bytes <= n_before || n_bytes <= BUDGET_SMALL_BYTES ||
        atomic_load(&b->n_bytes) <= b->max_bytes)
        return true;
    budget_set(b, share, n_before);
    return false;
}
