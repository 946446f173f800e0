/* address.h: from a kernel's addresses to the host's, with the checks and counters on the way. */
#ifndef TOOLS_GPUSIM_EXEC_ADDRESS_H
#define TOOLS_GPUSIM_EXEC_ADDRESS_H

#include "tools/gpusim/exec/warp.h"

enum intent {
    INTENT_READ,
    INTENT_READ_FOR_WARP, /* what one lane names goes to others */
    INTENT_WRITE,
    INTENT_UPDATE,
    INTENT_COPY, /* a write that lasts until shared_complete */
};

struct access {
    const struct instr *in;
    int operand;
    int32_t offset;
    enum space space;
    enum intent intent;
    uint32_t n_bytes, alignment;
};

static inline const char *access_name(const struct access *a) {
    return a->intent < INTENT_WRITE ? "read" : a->intent == INTENT_UPDATE ? "update" : "write";
}

/* Where a space lies among the generic addresses. Neither the host nor the heap has these. */
static inline uint64_t address_window(enum space space) {
    return space <= SPACE_GLOBAL ? 0 : (uint64_t)1 << 53 | (uint64_t)space << 40;
}

/* Sets at[lane], for each of `lanes`, to where its bytes are. */
void address_reach(char *at[N_LANES], struct warp *w, const struct access *a, uint32_t lanes);

#endif
