#include "loader/quant_method.h"

#include "base/text.h"
#include "base/util.h"

#include <stdio.h>
#include <strings.h>

enum { FP8_BLOCK = 128, NVFP4_GROUP = 16 };

static bool refuse(const char *path, const char *method, const char *detail,
                   struct pawl_error *err) {
    return error_set(err, PAWL_BAD_MODEL,
                     "%s: the weights are quantised with %.60s%s%.80s%s, which pawl does not read; "
                     "it reads NVFP4, and FP8 (E4M3) with a scale for each tensor, row or block of "
                     "128 by 128; or use a GGUF file, or the unquantised model with --quant",
                     path, method, *detail ? " (" : "", detail, *detail ? ")" : "");
}

/* Empty if the member is no string. */
static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static json_int_t integer_of(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

/* The shape of a grid of scales does not always tell 128 from a size near it. */
static bool has_other_blocks(const json_t *object, const char *key) {
    const json_t *size = json_object_get(object, key);
    return size && !json_is_null(size) &&
           (json_integer_value(json_array_get(size, 0)) != FP8_BLOCK ||
            json_integer_value(json_array_get(size, 1)) != FP8_BLOCK);
}

static bool check_fp8(const json_t *scheme, const char *path, struct pawl_error *err) {
    const char *format = text_of(scheme, "fmt");
    if (*format && strcasecmp(format, "e4m3") != 0) return refuse(path, "fp8", format, err);
    return !has_other_blocks(scheme, "weight_block_size") ||
           refuse(path, "fp8", "blocks of another size", err);
}

/* ---- ModelOpt ---- */

static bool check_algorithm(const json_t *object, const char *path, struct pawl_error *err) {
    static const char *const known[] = {
        "",      "FP8",         "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO",
        "NVFP4", "W4A16_NVFP4", "MIXED_PRECISION",
    };
    const char *algorithm = text_of(object, "quant_algo");
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcasecmp(algorithm, known[i]) == 0) return true;
    return refuse(path, "ModelOpt", algorithm, err);
}

static bool check_modelopt(const json_t *scheme, const char *path, struct pawl_error *err) {
    json_t *layers = json_object_get(scheme, "quantized_layers"), *layer;
    const char *name;
    json_object_foreach(layers, name, layer) {
        if (!check_algorithm(layer, path, err)) return false;
    }
    return check_algorithm(scheme, path, err);
}

bool quant_method_check_modelopt(const json_t *settings, const char *path, struct pawl_error *err) {
    return check_modelopt(json_object_get(settings, "quantization"), path, err);
}

/* ---- compressed-tensors ---- */

static bool check_group(const json_t *weights, const char *path, struct pawl_error *err) {
    if (!json_is_object(weights)) return true; /* it quantises activations alone */
    const char *type = text_of(weights, "type");
    const json_int_t n_bits = integer_of(weights, "num_bits");
    const json_int_t group = integer_of(weights, "group_size");
    const bool other_blocks = has_other_blocks(weights, "block_structure");
    const bool is_fp8 = n_bits == 8 && (group <= 0 || group == FP8_BLOCK) && !other_blocks;
    if (strcmp(type, "float") == 0 && (is_fp8 || (n_bits == 4 && group == NVFP4_GROUP)))
        return true;

    char groups[48] = "", detail[128];
    if (group > 0) snprintf(groups, sizeof groups, " in groups of %lld", (long long)group);
    snprintf(detail, sizeof detail, "%lld-bit %.20s%s", (long long)n_bits, type,
             other_blocks ? " in blocks of another size" : groups);
    return refuse(path, "compressed-tensors", detail, err);
}

static bool check_compressed_tensors(const json_t *scheme, const char *path,
                                     struct pawl_error *err) {
    const char *sparsity = text_of(json_object_get(scheme, "sparsity_config"), "format");
    if (*sparsity && strcmp(sparsity, "dense") != 0)
        return refuse(path, "compressed-tensors", sparsity, err);
    if (json_object_size(json_object_get(scheme, "transform_config")) > 0)
        return refuse(path, "compressed-tensors", "rotated by a transform_config", err);

    json_t *groups = json_object_get(scheme, "config_groups"), *group;
    const char *name;
    json_object_foreach(groups, name, group) {
        if (!check_group(json_object_get(group, "weights"), path, err)) return false;
    }
    return true;
}

bool quant_method_check_config(const json_t *config, const char *path, struct pawl_error *err) {
    const json_t *scheme = json_object_get(config, "quantization_config");
    if (!json_is_object(scheme))
        scheme = json_object_get(json_object_get(config, "text_config"), "quantization_config");
    if (!json_is_object(scheme)) scheme = json_object_get(config, "quantization"); /* MLX */
    if (json_object_size(scheme) == 0) return true;

    const char *method = text_of(scheme, "quant_method");
    if (strcmp(method, "fp8") == 0) return check_fp8(scheme, path, err);
    if (strcmp(method, "compressed-tensors") == 0)
        return check_compressed_tensors(scheme, path, err);
    if (text_starts_with(method, "modelopt") || (!*method && *text_of(scheme, "quant_algo")))
        return check_modelopt(scheme, path, err);
    if (!*method) method = json_object_get(scheme, "group_size") ? "MLX" : "an unnamed method";
    return refuse(path, method, "", err);
}
