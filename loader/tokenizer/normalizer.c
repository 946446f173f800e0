#include "loader/tokenizer/normalizer.h"

#include "loader/tokenizer/nfc.h"

static void swap(struct buf *a, struct buf *b) {
    const struct buf was_a = *a;
    *a = *b;
    *b = was_a;
}

bool normalizer_run(const struct normalizer *n, struct buf *text, struct buf *spare,
                    enum spacing_place place, struct pawl_error *err) {
    if (!buf_check(text, err)) return false;
    if (n->nfc) {
        buf_truncate(spare, 0);
        if (!nfc_normalize(spare, text->data, text->n_bytes, err)) return false;
        swap(text, spare);
    }
    if (spacing_is_used(&n->spacing)) {
        buf_truncate(spare, 0);
        spacing_apply(&n->spacing, spare, text->data, text->n_bytes, place);
        swap(text, spare);
    }
    return buf_check(text, err);
}
