/* Comparing calls, and putting them into words. */
#include "tools/gpusim/nccl/comm.h"

#include <inttypes.h>
#include <stdio.h>

/* In the order of ncclDataType_t. Older headers lack the last two. */
static const struct {
    const char *name;
    size_t n_bytes;
} types[] = {
    {"ncclInt8", 1},    {"ncclUint8", 1},    {"ncclInt32", 4},      {"ncclUint32", 4},
    {"ncclInt64", 8},   {"ncclUint64", 8},   {"ncclFloat16", 2},    {"ncclFloat32", 4},
    {"ncclFloat64", 8}, {"ncclBfloat16", 2}, {"ncclFloat8e4m3", 1}, {"ncclFloat8e5m2", 1},
};
_Static_assert(ncclNumTypes <= sizeof types / sizeof *types, "nccl.h has a new type");

static const struct {
    const char *function, *relation;
} ops[] = {
    [OP_ALL_GATHER] = {"ncclAllGather", NULL},
    [OP_BROADCAST] = {"ncclBroadcast", "from root"},
    [OP_SEND] = {"ncclSend", "to rank"},
    [OP_RECV] = {"ncclRecv", "from rank"},
};

const char *signature_function(const struct signature *s) { return ops[s->op].function; }

size_t signature_bytes(const struct signature *s) { return s->count * types[s->type].n_bytes; }

struct text signature_text(const struct signature *s) {
    char other[24] = "";
    if (ops[s->op].relation) snprintf(other, sizeof other, " %s %d", ops[s->op].relation, s->other);
    char captured[40] = "";
    if (s->captured) snprintf(captured, sizeof captured, ", captured call %" PRIu64, s->captured);
    struct text t;
    snprintf(t.chars, sizeof t.chars, "%s(%zu %s%s%s)", ops[s->op].function, s->count,
             types[s->type].name, other, captured);
    return t;
}

bool signature_matches(const struct signature *sent, const struct signature *received) {
    if (sent->count != received->count || sent->type != received->type) return false;
    if (sent->captured != received->captured) return false;
    return sent->op == OP_SEND || (sent->op == received->op && sent->other == received->other);
}
