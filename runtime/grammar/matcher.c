/* matcher.c: a machine, and its state after each byte of a text. The machine keeps only the states
 * of that text, so its memory grows no faster than the text. */
#include "runtime/grammar/grammar.h"

#include "base/utf8.h"
#include "runtime/grammar/machine.h"

#include <assert.h>

struct point {
    int32_t state, n_states; /* the second: how many the machine had by then */
};

struct matcher {
    struct machine machine;
    struct point *points; /* one more than there are bytes */
    size_t n_bytes, capacity;
};

static bool set_point(struct matcher *m, size_t index, int32_t state) {
    if (state == DEAD_STATE) return false;
    if (!mem_grow(&m->points, &m->capacity, index + 1, sizeof *m->points, &m->machine.error)) {
        m->machine.failed = true;
        return false;
    }
    m->points[index] = (struct point){state, m->machine.states.n_entries};
    return true;
}

struct matcher *matcher_create(const struct grammar *g, struct pawl_error *err) {
    struct matcher *m = mem_zalloc(sizeof *m, err);
    if (!m || set_point(m, 0, machine_start(&m->machine, g))) return m;
    *err = m->machine.error;
    matcher_destroy(m);
    return NULL;
}

void matcher_destroy(struct matcher *m) {
    if (!m) return;
    machine_free(&m->machine);
    mem_free(m->points);
    mem_free(m);
}

struct machine *matcher_machine(struct matcher *m, int32_t *state) {
    table_truncate(&m->machine.states, m->points[m->n_bytes].n_states);
    *state = m->points[m->n_bytes].state;
    return &m->machine;
}

bool matcher_take(struct matcher *m, const char *bytes, size_t n_bytes) {
    int32_t state;
    struct machine *machine = matcher_machine(m, &state);
    for (size_t i = 0; i < n_bytes; i++) {
        state = machine_step(machine, state, (uint8_t)bytes[i]);
        if (!set_point(m, m->n_bytes + i + 1, state)) return false;
    }
    m->n_bytes += n_bytes;
    return true;
}

bool matcher_start_over(struct matcher *m) {
    int32_t state;
    matcher_machine(m, &state);
    if (!set_point(m, m->n_bytes + 1, m->points[0].state)) return false;
    m->n_bytes++;
    return true;
}

bool matcher_check(const struct matcher *m, struct pawl_error *err) {
    if (m->machine.failed) *err = m->machine.error;
    return !m->machine.failed;
}

size_t matcher_length(const struct matcher *m) { return m->n_bytes; }

void matcher_truncate(struct matcher *m, size_t n_bytes) {
    assert(n_bytes <= m->n_bytes);
    m->n_bytes = n_bytes;
}

static bool is_complete(const struct machine *machine, int32_t state) {
    size_t n;
    const struct thread *threads = machine_threads(machine, state, &n);
    for (size_t i = 0; i < n; i++)
        if (threads[i].node == FINISH_NODE) return true;
    return false;
}

bool matcher_may_end(const struct matcher *m) {
    return is_complete(&m->machine, m->points[m->n_bytes].state);
}

/* Follows the only byte that can come next. Returns it, or -1 if there is a choice. */
static int take_only_byte(struct machine *machine, int32_t *state) {
    if (is_complete(machine, *state)) return -1;
    uint64_t candidates[4];
    machine_next_bytes(machine, *state, candidates);
    const int32_t from = *state;
    int only = -1;
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        if (!(candidates[byte / 64] >> byte % 64 & 1)) continue;
        const int32_t next = machine_step(machine, from, (uint8_t)byte);
        if (next == DEAD_STATE) continue;
        if (only >= 0) return -1;
        only = byte;
        *state = next;
    }
    return only;
}

size_t matcher_forced(struct matcher *m, char *out, size_t capacity) {
    int32_t state;
    struct machine *machine = matcher_machine(m, &state);
    size_t n = 0;
    for (int byte; n < capacity && (byte = take_only_byte(machine, &state)) >= 0;)
        out[n++] = (char)byte;
    if (n == 0) return 0;

    uint32_t code;
    const size_t last = utf8_previous(out, n);
    return utf8_decode(out + last, n - last, &code) == 0 ? last : n;
}
