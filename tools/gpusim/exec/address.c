#include "tools/gpusim/exec/address.h"

#include "tools/gpusim/exec/overlap.h"
#include "tools/gpusim/exec/shared.h"

enum { SECTOR_BYTES = 32 };

/* For the spaces that are one run of bytes to each thread. */
static void reach_window(char *at[], struct warp *w, const struct access *a, enum space space,
                         const uint32_t offsets[], uint32_t lanes) {
    const struct block *b = w->block;
    const char *name = "shared memory";
    char *data = b->shared.data;
    uint32_t size = b->shared.n_bytes, stride = 0;
    if (space == SPACE_LOCAL) {
        name = "local memory", data = w->local, size = stride = b->kernel->local_bytes;
    } else if (space == SPACE_PARAM) {
        name = "parameters", data = b->launch->params, size = b->kernel->param_bytes;
    }
    const uint32_t n_starts = size < a->n_bytes ? 0 : size - a->n_bytes + 1;
    const uint32_t outside = lanes & LANES_WHERE(i, offsets[i] >= n_starts);
    if (outside)
        warp_fault(w, a->in, first_lane(outside), FAULT_ADDRESS,
                   "%s of %u bytes at offset %d of %s of %u bytes: out of bounds", access_name(a),
                   a->n_bytes, (int32_t)offsets[first_lane(outside)], name, size);
    if (space == SPACE_SHARED) shared_access(w, a, offsets, lanes);
    if (lanes == ALL_LANES && !stride) {
        EACH_LANE(i) at[i] = data + offsets[i];
        return;
    }
    EACH_OF(i, lanes) at[i] = data + (size_t)i * stride + offsets[i];
}

/* The distinct bytes and sectors of an access. addresses[-1] may be read. */
static struct traffic measure(const uint32_t addresses[], uint32_t lanes, uint32_t n_bytes) {
    /* The bits in which each address differs from the nearest of the earlier lanes'. Usually they
     * rise and only the last lanes are idle, so that the nearest is the one before. */
    uint32_t differences[N_LANES];
    const uint32_t *before = addresses - 1, later = lanes & (lanes - 1);
    if (!(lanes & (lanes + 1)) && !(later & LANES_WHERE(i, addresses[i] < before[i]))) {
        EACH_LANE(i) differences[i] = addresses[i] ^ before[i];
    } else {
        EACH_LANE(i) differences[i] = UINT32_MAX;
        EACH_OF(j, lanes) {
            EACH_LANE(i) {
                const uint32_t bits = (addresses[i] ^ addresses[j]) | -(uint32_t)(i <= (int)j);
                differences[i] = bits < differences[i] ? bits : differences[i];
            }
        }
    }
    const uint64_t n_places = 1 + count_lanes(later & LANES_WHERE(i, differences[i] != 0));
    return (struct traffic){
        n_places * n_bytes,
        1 + count_lanes(later & LANES_WHERE(i, differences[i] >= SECTOR_BYTES))};
}

static void count_traffic(struct outcome *out, struct allocation *in, const struct access *a,
                          const uint32_t low[], uint32_t lanes) {
    if (!in->read.bytes && !in->written.bytes) {
        in->next_touched = out->touched;
        out->touched = in;
    }
    const struct traffic t = measure(low, lanes, a->n_bytes);
    if (a->intent != INTENT_WRITE) in->read.bytes += t.bytes, in->read.sectors += t.sectors;
    if (a->intent >= INTENT_WRITE) in->written.bytes += t.bytes, in->written.sectors += t.sectors;
}

/* Serves the lanes that are in the same allocation as the first, and returns them. */
static uint32_t reach_global(char *at[], struct warp *w, const struct access *a,
                             const uint32_t low[], const uint64_t addresses[], uint32_t lanes) {
    const int lane = first_lane(lanes);
    struct pawl_error err;
    struct allocation *in = heap_check(addresses[lane], a->n_bytes, &err);
    if (!in) warp_fault(w, a->in, lane, FAULT_ADDRESS, "%s of %s", access_name(a), err.message);
    if (in->device != w->block->kernel->module->device && !in->is_pinned)
        warp_fault(w, a->in, lane, FAULT_ADDRESS, "%s of the memory of device %d", access_name(a),
                   in->device);

    const uint64_t start = in->address, last = in->n_bytes - a->n_bytes;
    char *data = in->data;
    lanes &= LANES_WHERE(i, addresses[i] - start <= last);
    if (lanes == ALL_LANES) {
        EACH_LANE(i) at[i] = data + (addresses[i] - start);
    } else {
        EACH_OF(i, lanes) at[i] = data + (addresses[i] - start);
    }
    EACH_OF(i, in->n_fresh ? lanes : 0) {
        if (!in->is_ready[(addresses[i] - start) / CHUNK_BYTES])
            heap_read(in, addresses[i], a->n_bytes);
    }
    overlap_access(w, a, in, addresses, lanes);
    count_traffic(w->block->out, in, a, low, lanes);
    return lanes;
}

void address_reach(char *at[N_LANES], struct warp *w, const struct access *a, uint32_t lanes) {
    const uint32_t *slot = words(w, a->in, a->operand), spare_bits = a->alignment - 1;
    const int32_t offset = a->offset;
    _Alignas(SLOT_BYTES) uint32_t padded[2 * N_LANES];
    uint32_t *low = padded + N_LANES;
    low[-1] = 0;
    EACH_LANE(i) low[i] = slot[i] + (uint32_t)offset;
    const uint32_t misaligned = lanes & LANES_WHERE(i, (low[i] & spare_bits) != 0);
    if (misaligned)
        warp_fault(w, a->in, first_lane(misaligned), FAULT_ALIGNMENT,
                   "misaligned %s of %u bytes at an address that ends in 0x%02x", access_name(a),
                   a->alignment, low[first_lane(misaligned)] & 0xff);
    if (a->space > SPACE_GLOBAL) {
        reach_window(at, w, a, a->space, low, lanes);
        return;
    }

    uint64_t addresses[N_LANES];
    EACH_LANE(i) addresses[i] = wide_at(slot, i) + (uint64_t)offset;
    while (lanes) {
        const uint64_t window = addresses[first_lane(lanes)] >> 32 << 32;
        const enum space space = (enum space)(window >> 40 & 7);
        if (a->space || space <= SPACE_GLOBAL || space > SPACE_PARAM ||
            window != address_window(space)) {
            lanes &= ~reach_global(at, w, a, low, addresses, lanes);
        } else {
            const uint32_t within = lanes & LANES_WHERE(i, addresses[i] >> 32 == window >> 32);
            reach_window(at, w, a, space, low, within);
            lanes &= ~within;
        }
    }
}
