/* hub NAME [refresh]: prints the local path. Each progress report is a line of JSON on stderr, and
 * so is a failure. Settings come from the environment. */
#include "loader/hub/hub.h"
#include "base/json.h"
#include "base/mem.h"

#include <stdio.h>
#include <stdlib.h>

static void print(json_t *value) {
    json_dumpf(value, stderr, 0);
    fputc('\n', stderr);
    json_decref(value);
}

static void show(void *user, const struct hub_progress *p) {
    (void)user;
    print(json_pack("{ss si si sI sI sI sb sb}", "file", p->file, "index", p->file_index, "files",
                    p->n_files, "bytes", (json_int_t)p->n_bytes, "total",
                    (json_int_t)p->n_total_bytes, "resumed", (json_int_t)p->n_resumed_bytes,
                    "waiting", p->waiting, "finished", p->finished));
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    struct pawl_error err;
    struct arena memory = {0};
    struct hub_options options;
    char *path = NULL;
    if (hub_options_from_variables(&options, getenv, &memory, &err)) {
        options.refresh = argc > 2;
        options.progress = show;
        path = hub_resolve(argv[1], &options, &err);
    }
    const bool ok = path != NULL;
    if (ok)
        puts(path);
    else
        print(json_pack("{si ss}", "status", err.status, "message", err.message));
    mem_free(path);
    arena_free(&memory);
    return !ok;
}
