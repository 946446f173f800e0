/* template.h: Jinja templates, rendered as transformers renders a chat template.
 *
 * Every character remembers whether it came from the variables or from the template, through
 * joining, slicing, trimming, tojson and all else. The output says which parts are data.
 *
 * Templates and variables may both be hostile: depth, steps and memory are bounded. A fault in
 * either is PAWL_BAD_INPUT, with a message that starts with the template's line.
 *
 * Threads: a parsed template never changes, so any number may render it at once. The deepest
 * template needs up to 1 MiB of stack. */
#ifndef LOADER_TEMPLATE_TEMPLATE_H
#define LOADER_TEMPLATE_TEMPLATE_H

#include "base/buf.h"
#include "loader/tokenizer/tokenizer.h"

#include <jansson.h>

struct template;

/* The source is UTF-8, with any kind of line ending. */
struct template *template_create(const char *source, size_t n_bytes, struct pawl_error *err);
void template_destroy(struct template *tp);

struct template_input {
    const json_t *variables; /* an object */

    /* A short array, or NULL. These very string nodes, wherever `variables` holds them, count as
     * the template's own text. All other strings and all keys are data. An array of strings that
     * begins with one of them is read as one string, in which each part keeps its origin. */
    const json_t *trusted;
};

struct template_output {
    struct buf text;
    struct text_span *data; /* the parts of the text that are data: in order, none adjacent */
    size_t n_data, capacity;
};

/* Fills `out`, which must be zeroed, and leaves it so after a failure. */
bool template_render(const struct template *tp, struct template_output *out,
                     const struct template_input *in, struct pawl_error *err);

/* Keeps the first n_bytes. */
void template_output_truncate(struct template_output *out, size_t n_bytes);

/* Leaves `out` zeroed. */
void template_output_free(struct template_output *out);

#endif
