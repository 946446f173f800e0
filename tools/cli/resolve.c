/* resolve.c: MODEL becomes a local path, while stderr shows how its download goes. */
#include "base/clock.h"
#include "base/log.h"
#include "base/util.h"
#include "loader/hub/hub.h"
#include "tools/cli/cli.h"
#include "tools/cli/output.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    PLAIN_LINE_EVERY_MS = 5000,
    DEFAULT_COLUMNS = 80,
    MAX_LINE_BYTES = 200,
    MAX_NAME_BYTES = 60,
    MIN_BAR_COLUMNS = 8,
    MAX_BAR_COLUMNS = 30,
};

/* About the file in progress. */
struct meter {
    bool started, waiting;
    double started_ms, printed_ms;
};

struct line {
    char text[MAX_LINE_BYTES];
};

static double share_done(const struct hub_progress *p) {
    if (p->n_bytes >= p->n_total_bytes) return 1;
    return (double)p->n_bytes / (double)p->n_total_bytes;
}

static struct line describe_amounts(const struct meter *m, const struct hub_progress *p) {
    struct line line = {"waiting for another process that is fetching it"};
    if (p->waiting) return line;
    const double elapsed_s = (clock_ms() - m->started_ms) / 1000;
    const uint64_t n_fetched = p->n_bytes - min_size(p->n_bytes, p->n_resumed_bytes);
    char rate[32] = "";
    if (elapsed_s >= 0.5)
        snprintf(rate, sizeof rate, ", %s/s",
                 format_size((size_t)((double)n_fetched / elapsed_s)).text);
    snprintf(line.text, sizeof line.text, "%d%% of %s%s", (int)(100 * share_done(p)),
             format_size(p->n_total_bytes).text, rate);
    return line;
}

static int terminal_columns(void) {
    struct winsize size;
    const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    return known ? size.ws_col : DEFAULT_COLUMNS;
}

/* Stays within one row, since a line that has wrapped cannot be drawn over. */
static void draw_bar(const char *title, const char *amounts, const struct hub_progress *p) {
    const int n_columns = terminal_columns() - 1;
    const int n_free = n_columns - (int)(strlen(title) + strlen(" [] ") + strlen(amounts));
    const int n_cells = min_int(n_free, MAX_BAR_COLUMNS);
    char bar[MAX_BAR_COLUMNS + sizeof "[] "] = "";
    if (n_cells >= MIN_BAR_COLUMNS && !p->waiting) {
        snprintf(bar, sizeof bar, "[%*s] ", n_cells, "");
        memset(bar + 1, '#', (size_t)(n_cells * share_done(p)));
    }
    char text[3 * MAX_LINE_BYTES];
    snprintf(text, sizeof text, "%s %s%s", title, bar, amounts);
    fputc('\r', stderr);
    output_text(stderr, text, min_size(strlen(text), (size_t)n_columns));
    fputs(p->finished ? "\x1b[K\n" : "\x1b[K", stderr);
}

static void show_progress(void *user, const struct hub_progress *p) {
    struct meter *m = user;
    const double now_ms = clock_ms();
    const bool is_news = !m->started || m->waiting != p->waiting;
    if (is_news) *m = (struct meter){true, p->waiting, now_ms, now_ms};

    struct line title;
    snprintf(title.text, sizeof title.text, "%.*s (%d/%d)", MAX_NAME_BYTES, p->file,
             p->file_index + 1, p->n_files);
    const struct line amounts = describe_amounts(m, p);
    const bool is_due = is_news || now_ms - m->printed_ms >= PLAIN_LINE_EVERY_MS;
    if (isatty(STDERR_FILENO)) {
        draw_bar(title.text, amounts.text, p);
    } else if (p->finished || (is_due && (p->waiting || share_done(p) < 1))) {
        log_info("downloading %s: %s", title.text, amounts.text);
        m->printed_ms = now_ms;
    }
    m->started = !p->finished;
}

char *cli_resolve_model(const char *model, bool refresh, struct pawl_error *err) {
    struct arena memory = {0};
    struct hub_options options = {0};
    struct meter meter = {0};
    char *path = NULL;
    if (hub_options_from_variables(&options, getenv, &memory, err)) {
        options.refresh = refresh;
        options.progress = show_progress;
        options.user = &meter;
        path = hub_resolve(model, &options, err);
    }
    arena_free(&memory);
    return path;
}
