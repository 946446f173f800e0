/* GPUSIM_LOG. Each line is one write to a file in append mode, so processes can share the file. */
#include "base/buf.h"
#include "tools/gpusim/driver/driver.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static bool begin(struct buf *line, const char *event) {
    if (settings_get()->log_file < 0) return false;
    *line = (struct buf){0};
    buf_printf(line, "{\"event\": \"%s\", \"pid\": %d, ", event, (int)getpid());
    return true;
}

static void end(struct buf *line) {
    buf_add_string(line, "}\n");
    if (line->failed ||
        write(settings_get()->log_file, line->data, line->n_bytes) != (ssize_t)line->n_bytes)
        fprintf(stderr, "gpusim: a line of GPUSIM_LOG is lost\n");
    buf_free(line);
}

static void add_quoted(struct buf *line, struct token t) {
    buf_add_char(line, '"');
    for (const char *p = t.text; p < t.text + t.n; p++) {
        if (*p == '"' || *p == '\\' || (unsigned char)*p < ' ')
            buf_printf(line, "\\u%04x", (unsigned)*p);
        else
            buf_add_char(line, *p);
    }
    buf_add_char(line, '"');
}

/* What goes before an item of the list that is open. */
static void separate(struct buf *line) {
    if (!line->failed && line->data[line->n_bytes - 1] != '[') buf_add_string(line, ", ");
}

void log_event(const char *event, const char *format, ...) {
    struct buf line;
    if (!begin(&line, event)) return;
    char members[200];
    va_list args;
    va_start(args, format);
    vsnprintf(members, sizeof members, format, args);
    va_end(args);
    buf_add_string(&line, members);
    end(&line);
}

void log_complaint(const char *event, const char *message) {
    struct buf line;
    if (!begin(&line, event)) return;
    buf_add_string(&line, "\"message\": ");
    add_quoted(&line, token_of(message));
    end(&line);
}

void log_module(const struct module *m) {
    struct buf line;
    if (!begin(&line, "module")) return;
    buf_add_string(&line, "\"kernels\": [");
    for (size_t i = 0; i < m->n_definitions; i++) {
        if (m->definitions[i].kind != DEFINES_KERNEL) continue;
        separate(&line);
        add_quoted(&line, m->definitions[i].name);
    }
    buf_add_char(&line, ']');
    end(&line);
}

static void add_traffic(struct buf *line, const struct outcome *out) {
    buf_add_string(line, "\"traffic\": [");
    for (const struct allocation *a = out->touched; a; a = a->next_touched) {
        separate(line);
        buf_printf(line,
                   "{\"address\": %" PRIu64 ", \"size\": %zu, \"read_bytes\": %" PRIu64
                   ", \"read_sectors\": %" PRIu64 ", \"written_bytes\": %" PRIu64
                   ", \"written_sectors\": %" PRIu64 "}",
                   a->address, a->n_bytes, a->read.bytes, a->read.sectors, a->written.bytes,
                   a->written.sectors);
    }
    buf_add_char(line, ']');
}

/* Unrolling gives a place many instructions. Its first takes the counts of all. */
static void add_conflicts(struct buf *line, const struct kernel *k, const struct outcome *out) {
    buf_add_string(line, "\"conflicts\": [");
    for (size_t i = 0; out->n_conflicts && i < k->n_instrs; i++) {
        if (!out->conflicts[i]) continue;
        char place[1000], other[1000];
        kernel_locate(k, &k->code[i], place, sizeof place);
        uint64_t n = 0;
        for (size_t j = i; j < k->n_instrs; j++) {
            if (!out->conflicts[j]) continue;
            kernel_locate(k, &k->code[j], other, sizeof other);
            if (strcmp(place, other) != 0) continue;
            n += out->conflicts[j];
            out->conflicts[j] = 0;
        }
        separate(line);
        buf_add_string(line, "{\"at\": ");
        add_quoted(line, token_of(place));
        buf_printf(line, ", \"count\": %" PRIu64 "}", n);
    }
    buf_add_char(line, ']');
}

void log_launch(const struct work *w, const struct outcome *out) {
    const struct launch *l = &w->launch;
    struct buf line;
    if (!begin(&line, "launch")) return;
    buf_printf(&line,
               "\"name\": \"%s\", \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], "
               "\"shared_bytes\": %u, \"in_graph\": %s, \"starts_early\": %s, ",
               l->kernel->name, l->grid[0], l->grid[1], l->grid[2], l->block[0], l->block[1],
               l->block[2], l->kernel->shared_bytes + l->dynamic_bytes,
               w->is_in_graph ? "true" : "false", l->starts_early ? "true" : "false");
    buf_printf(&line,
               "\"instructions\": %" PRIu64 ", \"mmas\": %" PRIu64 ", \"barriers\": %" PRIu64
               ", \"uninitialised_reads\": %" PRIu64 ", \"bank_conflicts\": %" PRIu64 ", ",
               out->n_instructions, out->n_mmas, out->n_barriers, out->n_uninitialised,
               out->n_conflicts);
    add_conflicts(&line, l->kernel, out);
    buf_add_string(&line, ", ");
    add_traffic(&line, out);
    end(&line);
}
