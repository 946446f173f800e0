#include "bench/kernels/counters.h"

#include "base/json.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SECTOR_BYTES = 32 };

const char *counter_name(enum counter c) {
    static const char *const names[N_COUNTERS] = {
        "launches",   "instructions", "mmas",          "barriers",       "bank_conflicts",
        "read_bytes", "read_sectors", "written_bytes", "written_sectors"};
    return names[c];
}

double counters_sector_use(const struct counters *c) {
    const double n_sectors = c->n[COUNTER_READ_SECTORS] + c->n[COUNTER_WRITTEN_SECTORS];
    const double n_bytes = c->n[COUNTER_READ_BYTES] + c->n[COUNTER_WRITTEN_BYTES];
    return n_sectors > 0 ? n_bytes / (SECTOR_BYTES * n_sectors) : 0;
}

static void add_members(struct counters *out, const json_t *object, enum counter from,
                        enum counter to) {
    for (enum counter c = from; c < to; c++)
        out->n[c] += json_number_value(json_object_get(object, counter_name(c)));
}

/* Other processes may share the log. */
static void add_event(struct counters *out, const json_t *event) {
    if (!json_is_word(json_object_get(event, "event"), "launch") ||
        json_integer_value(json_object_get(event, "pid")) != getpid())
        return;
    out->n[COUNTER_LAUNCHES]++;
    add_members(out, event, COUNTER_INSTRUCTIONS, COUNTER_READ_BYTES);
    const json_t *traffic = json_object_get(event, "traffic");
    for (size_t i = 0; i < json_array_size(traffic); i++)
        add_members(out, json_array_get(traffic, i), COUNTER_READ_BYTES, N_COUNTERS);
}

static bool add_lines(struct counters *out, FILE *log, struct pawl_error *err) {
    char *line = NULL;
    size_t capacity = 0;
    bool ok = true;
    for (ssize_t n_bytes; ok && (n_bytes = getline(&line, &capacity, log)) > 0;) {
        json_t *event = json_parse(line, (size_t)n_bytes, err);
        ok = event != NULL;
        if (ok) add_event(out, event);
        json_decref(event);
    }
    free(line); /* getline's own */
    return ok;
}

bool counters_take(struct counters *out, struct stand *s, int variant, const char *path,
                   struct pawl_error *err) {
    *out = (struct counters){0};
    FILE *log = fopen(path, "r");
    if (!log)
        return error_set(err, PAWL_IO, "cannot read the simulator's log, %s: %s", path,
                         strerror(errno));
    fseek(log, 0, SEEK_END);
    const bool ok = stand_call_once(s, variant, err) && add_lines(out, log, err);
    fclose(log);
    if (ok && out->n[COUNTER_LAUNCHES] == 0)
        return error_set(err, PAWL_IO, "the simulator logged no launch in %s", path);
    return ok;
}
