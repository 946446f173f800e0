#include "runtime/chat/parts.h"

#include "base/mem.h"

enum { USUAL_PARTS = 8, USUAL_BYTES = 256 };

bool parts_reserve(struct parts *p, struct pawl_error *err) {
    buf_reserve(&p->answer, USUAL_BYTES);
    buf_reserve(&p->rest, USUAL_BYTES);
    return parts_finish(p, err) &&
           mem_grow(&p->items, &p->capacity, USUAL_PARTS, sizeof *p->items, err);
}

void parts_free(struct parts *p) {
    mem_free(p->items);
    buf_free(&p->answer);
    buf_free(&p->rest);
}

void parts_clear(struct parts *p) {
    p->n_items = 0;
    buf_truncate(&p->answer, 0);
    buf_truncate(&p->rest, 0);
}

void parts_add(struct parts *p, enum pawl_part_kind kind, const char *text, size_t n_bytes) {
    if (!n_bytes) return;
    if (!p->n_items || p->items[p->n_items - 1].kind != kind || kind == PAWL_PART_CALL) {
        struct pawl_error err;
        if (!mem_grow(&p->items, &p->capacity, p->n_items + 1, sizeof *p->items, &err)) {
            p->rest.failed = true;
            return;
        }
        p->items[p->n_items++] = (struct pawl_part){.kind = kind};
    }
    p->items[p->n_items - 1].n_bytes += n_bytes;
    buf_add(kind == PAWL_PART_ANSWER ? &p->answer : &p->rest, text, n_bytes);
}

bool parts_finish(struct parts *p, struct pawl_error *err) {
    if (!buf_check(&p->answer, err) || !buf_check(&p->rest, err)) {
        parts_clear(p);
        return false;
    }
    const char *answer = p->answer.data, *rest = p->rest.data;
    for (size_t i = 0; i < p->n_items; i++) {
        const char **next = p->items[i].kind == PAWL_PART_ANSWER ? &answer : &rest;
        p->items[i].text = *next;
        *next += p->items[i].n_bytes;
    }
    return true;
}
