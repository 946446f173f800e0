/* json_steps.h: the steps that a tokenizer.json puts before and after its model: the normalizer,
 * the pre-tokenizer and the post-processor. A step that pawl lacks is refused by name. */
#ifndef LOADER_TOKENIZER_JSON_STEPS_H
#define LOADER_TOKENIZER_JSON_STEPS_H

#include "loader/tokenizer/parts.h"

/* `root` is the file's top object. This also chooses the vocabulary's alphabet. The ids in
 * t->prefix and t->suffix are not yet checked against the vocabulary. */
bool json_steps_read(struct tokenizer *t, const json_t *root, struct pawl_error *err);

#endif
