/* stage.h: cutting a declared model down to a run of its layers, for a pipeline. */
#ifndef RUNTIME_MODELS_STAGE_H
#define RUNTIME_MODELS_STAGE_H

#include "runtime/models/model.h"

/* Of a layer's matrices. */
size_t layer_weight_bytes(const struct layer *l);

/* Empties the other layers. The first stage keeps the embedding, and the last the output head. With
 * an MTP head, which is for the last stage to have, that keeps both. */
bool stage_take(struct backend *be, struct model *m, struct stretch layers, bool has_mtp,
                struct pawl_error *err);

#endif
