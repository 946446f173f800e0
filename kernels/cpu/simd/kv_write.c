/* Writing one position's key and value into a tile, in the cache's type.
 *
 * Shapes   As in kv.h.
 * Threads  The caller's. Lanes are neighbouring dimensions.
 * Bytes    8 * head_size read, and KV_BYTES written twice.
 * Order    Nothing is summed. */
#include "base/half.h"
#include "kernels/cpu/simd/kv.h"

/* As kv_type.h describes. Returns the scale. */
static uint16_t round_group(int8_t *q, const float *x) {
    vfloat magnitude = vzero(), nan_if_any = vzero();
    for (int i = 0; i < KV_GROUP; i += LANES) {
        magnitude = vmax(magnitude, vabs(vload(x + i)));
        nan_if_any = vfma(vload(x + i), vzero(), nan_if_any);
    }
    const float exact = vlargest(magnitude) / 127;
    const uint16_t scale =
        f16_from_float((exact < KV_MAX_SCALE ? exact : KV_MAX_SCALE) + vsum(nan_if_any));
    const float inverse = scale ? 1 / float_from_f16(scale) : 0;
    for (int i = 0; i < KV_GROUP; i += LANES)
        vstore_int8(q + i, vround(vmin(vmax(vload(x + i) * inverse, vsplat(-127)), vsplat(127))));
    return scale;
}

static void write_q8(struct kv_tile tile, int slot, const float *key, const float *value,
                     int head_size) {
    int8_t *keys = tile.keys, *values = (int8_t *)tile.values + slot * head_size, q[KV_GROUP];
    for (int d = 0; d < head_size; d += KV_GROUP) {
        kv_scales(keys, head_size, d)[slot] = round_group(q, key + d);
        for (int i = 0; i < KV_GROUP; i++) keys[(d + i) * KV_TILE + slot] = q[i];
        kv_scales(tile.values, head_size, d)[slot] = round_group(values + d, value + d);
    }
}

/* Clamped, since an infinity would turn a masked position's weight of 0 into NaN. */
KERNEL void store_halves(uint16_t *out, const float *x) {
    vstore_f16(out, vmin(vsplat(F16_MAX), vmax(vsplat(-F16_MAX), vload(x))));
}

static void write_f16(struct kv_tile tile, int slot, const float *key, const float *value,
                      int head_size) {
    uint16_t *keys = tile.keys, *values = (uint16_t *)tile.values + slot * head_size, halves[LANES];
    for (int d = 0; d < head_size; d += LANES) {
        store_halves(halves, key + d);
        for (int i = 0; i < LANES; i++) keys[(d + i) * KV_TILE + slot] = halves[i];
        store_halves(values + d, value + d);
    }
}

void ISA(kv_write)(struct kv_tile tile, int slot, const float *key, const float *value,
                   struct kv_shape shape) {
    (shape.type == KV_Q8_0 ? write_q8 : write_f16)(tile, slot, key, value, shape.head_size);
}
