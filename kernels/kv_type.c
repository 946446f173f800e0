#include "kernels/kv_type.h"

#include "base/error.h"
#include "base/util.h"

#include <strings.h>

static const char *const names[] = {[KV_F16] = "f16", [KV_F32] = "f32", [KV_Q8_0] = "q8_0"};

bool kv_type_read(enum kv_type *type, const char *name, struct pawl_error *err) {
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        *type = (enum kv_type)i;
        if (!name || strcasecmp(name, names[i]) == 0) return true;
    }
    return error_field(err, "kv_type", "kv_type must be f16, q8_0 or f32, not %s", name);
}

const char *kv_type_name(enum kv_type type) { return names[type]; }
