#include "runtime/sample/loops.h"

#include "base/util.h"

bool loops_init(struct loops *l, struct arena *arena, const struct pawl_sampling *sampling,
                int max_reply_tokens, struct pawl_error *err) {
    *l = (struct loops){.min_size = max_int(sampling->repetition_detection.min_pattern_size, 1),
                        .max_size = sampling->repetition_detection.max_pattern_size,
                        .min_count = sampling->repetition_detection.min_count,
                        .n_rewinds_left = sampling->repetition_rewinds};
    if (!l->max_size) return true;
    l->max_size = min_int(l->max_size, max_reply_tokens / l->min_count);
    l->runs = arena_array(arena, (size_t)l->max_size + 1, sizeof *l->runs, err);
    return l->runs != NULL;
}

static bool is_loop(const struct loops *l, int size) {
    return l->runs[size] >= size * (l->min_count - 1);
}

bool loops_add(struct loops *l, const int32_t *reply, int n_reply) {
    const int last = n_reply - 1;
    bool found = false;
    for (int size = l->min_size; size <= min_int(l->max_size, last); size++) {
        l->runs[size] = reply[last] == reply[last - size] ? l->runs[size] + 1 : 0;
        found |= is_loop(l, size);
    }
    return found;
}

int loops_start(const struct loops *l, int n_reply) {
    int longest = 0;
    for (int size = l->min_size; size <= l->max_size; size++)
        if (is_loop(l, size)) longest = max_int(longest, l->runs[size] + size);
    return n_reply - longest;
}

void loops_rewind(struct loops *l, const int32_t *reply, int n_reply) {
    for (int size = l->min_size; size <= l->max_size; size++) {
        int at = n_reply - 1;
        while (at >= size && reply[at] == reply[at - size]) at--;
        l->runs[size] = n_reply - 1 - at;
    }
}
