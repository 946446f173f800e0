#include "tests/support/marked_text.h"

const char *marked_text(struct template_output *out) {
    static struct buf marked;
    const char *text = buf_text(&out->text);
    size_t n_copied = 0;
    buf_truncate(&marked, 0);
    for (size_t i = 0; i < out->n_data; i++) {
        const struct text_span span = out->data[i];
        buf_add(&marked, text + n_copied, span.start - n_copied);
        buf_add_string(&marked, "«");
        buf_add(&marked, text + span.start, span.n_bytes);
        buf_add_string(&marked, "»");
        n_copied = span.start + span.n_bytes;
    }
    buf_add(&marked, text + n_copied, out->text.n_bytes - n_copied);
    template_output_free(out);
    return buf_text(&marked);
}
