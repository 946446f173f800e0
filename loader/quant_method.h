/* quant_method.h: whether pawl reads safetensors that are quantised as their settings say.
 *
 * The tensors alone decide how a weight is read. The settings are only searched for what would make
 * that wrong or impossible, so that the refusal can name the method. Private to loader/. */
#ifndef LOADER_QUANT_METHOD_H
#define LOADER_QUANT_METHOD_H

#include "base/json.h"

/* Where ModelOpt keeps its settings, beside config.json. */
#define QUANT_METHOD_MODELOPT_FILE "hf_quant_config.json"

/* They take the contents of config.json, and of ModelOpt's own file. `path` is for messages. */
bool quant_method_check_config(const json_t *config, const char *path, struct pawl_error *err);
bool quant_method_check_modelopt(const json_t *settings, const char *path, struct pawl_error *err);

#endif
