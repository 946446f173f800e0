/* Finding the PTX in a fatbin. NVIDIA does not document the layout; a test pins it. */
#include "tools/gpusim/driver/driver.h"

#define FATBIN_MAGIC 0xba55ed50U

enum { ENTRY_PTX = 1, ENTRY_COMPRESSED = 0xa000 /* a bit for each method */ };

struct header {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t entry_bytes;
};

struct entry {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t payload_bytes;
    uint32_t unknown[3], architecture, name_offset, name_bytes;
    uint64_t flags;
};

const char *fatbin_find_ptx(const void *image, int architecture, struct pawl_error *err) {
    struct header header;
    const char *at = image, *best = NULL;
    if (strncmp(at, (const char *)&(uint32_t){FATBIN_MAGIC}, 4) != 0) return at;
    memcpy(&header, at, sizeof header);
    at += header.header_bytes;
    error_set(err, PAWL_UNAVAILABLE, "the fatbin has no PTX that sm_%d can run", architecture);
    uint32_t newest = 0;
    for (uint64_t n_left = header.entry_bytes; n_left;) {
        struct entry e = {0};
        if (n_left >= sizeof e) memcpy(&e, at, sizeof e);
        if (e.header_bytes < sizeof e || e.header_bytes > n_left ||
            e.payload_bytes > n_left - e.header_bytes) {
            error_set(err, PAWL_BAD_INPUT, "an entry does not fit in the fatbin");
            return NULL;
        }
        const char *payload = at + e.header_bytes;
        at = payload + e.payload_bytes;
        n_left -= e.header_bytes + e.payload_bytes;
        if (e.kind != ENTRY_PTX || e.architecture > (uint32_t)architecture) continue;
        if (e.flags & ENTRY_COMPRESSED)
            error_set(err, PAWL_BAD_INPUT, "the PTX is compressed; build with --no-compress");
        else if (!memchr(payload, '\0', e.payload_bytes))
            error_set(err, PAWL_BAD_INPUT, "the PTX has no end");
        else if (e.architecture > newest)
            best = payload, newest = e.architecture;
    }
    return best;
}
