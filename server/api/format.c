#include "server/api/format.h"

#include "base/util.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

void format_write_items(struct buf *out, struct reply *r, const struct item_frames *frames) {
    struct api_choice *c = r->choices;
    for (; c->n_sent_items < c->n_items; c->n_sent_items++) {
        const size_t i = c->n_sent_items;
        struct api_item *item = &c->items[i];
        if (!item->is_begun) frames->begin(out, r, i);
        item->is_begun = true;

        const size_t n_new_bytes = item->text.n_bytes - item->n_sent_bytes;
        if (n_new_bytes)
            frames->grow(out, r, i,
                         (struct pawl_text){item->text.data + item->n_sent_bytes, n_new_bytes});
        item->n_sent_bytes = item->text.n_bytes;

        if (i + 1 == c->n_items && !c->stats) return; /* it may yet grow */
        frames->end(out, r, i);
    }
}

void format_begin_event(struct buf *out, const char *type) {
    buf_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

void format_end_event(struct buf *out) { buf_add_string(out, "}\n\n"); }

void format_write_text(struct buf *out, const struct buf *text) {
    json_write_string(out, buf_text(text), text->n_bytes);
}

void format_write_model(struct buf *out, const struct reply *r) {
    const char *name = r->request->model->name;
    json_write_string(out, name, strlen(name));
}

void format_write_id(struct buf *out, const char *prefix, const struct reply *r, int choice,
                     size_t item) {
    buf_printf(out, "\"%s%016" PRIx64 "\"", prefix,
               random_at(r->key, (uint64_t)choice << 32 | item));
}

struct buf *format_next_entry(struct buf *list) {
    if (list->n_bytes) buf_add_char(list, ',');
    return list;
}

/* JSON has no infinity; -9999 is what OpenAI sends in its place. */
void format_write_logprob(struct buf *out, float logprob) {
    buf_printf(out, "%.9g", isfinite(logprob) ? (double)logprob : -9999.0);
}
