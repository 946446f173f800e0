#include "bench/record/spool.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BATCH_BYTES = 256 << 10 }; /* that a spool with no thread writes at once */

struct spool {
    struct spool_options options;
    char *path;
    const char *last_line; /* never NULL */
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct buf waiting; /* these four are under the lock */
    size_t n_left_out;
    bool is_idle, is_closing;

    /* The writer's. `taken` and `waiting` change places, so both soon stop growing. */
    int fd;
    bool is_regular, is_draft;
    struct file_draft draft;
    struct buf taken, lines;
    off_t n_written; /* before the last line */
    struct pawl_error failure;
};

/* ---- Opening ---- */

/* A device or a pipe has nothing to lose, and nor has an empty file. */
static bool may_replace(const char *path, const char *first_line) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode) || !info.st_size) return true;
    FILE *in = fopen(path, "re");
    if (!in) return false;
    while (*first_line && fgetc(in) == (unsigned char)*first_line) first_line++;
    fclose(in);
    return !*first_line;
}

static int open_file(const char *path, bool replaces, struct pawl_error *err) {
    const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | (replaces ? O_TRUNC : O_EXCL), 0666);
    if (fd < 0 && errno == EEXIST)
        error_set(err, PAWL_BAD_INPUT, "%s exists already; move it away, or give another name",
                  path);
    else if (fd < 0)
        file_cannot_write(path, err);
    return fd;
}

bool spool_check_path(const char *path, struct pawl_error *err) {
    const int fd = open_file(path, false, err);
    if (fd < 0) return false;
    close(fd);
    unlink(path);
    return true;
}

/* ---- Writing ---- */

/* Keeps the whole lines among the n_done bytes that leave room for the last line. */
static bool mend_end(struct spool *s, const char *text, size_t n_done) {
    const size_t n_last = strlen(s->last_line);
    const char *newline = memrchr(text, '\n', n_done > n_last ? n_done - n_last : 0);
    s->n_written += newline ? newline + 1 - text : 0;
    return pwrite(s->fd, s->last_line, n_last, s->n_written) == (ssize_t)n_last &&
           ftruncate(s->fd, s->n_written + (off_t)n_last) == 0;
}

/* In a regular file each write ends with the last line, and the next begins on top of it. */
static bool write_lines(struct spool *s, struct buf *lines, struct pawl_error *err) {
    const size_t n_new = lines->n_bytes;
    if (s->is_regular) buf_add_string(lines, s->last_line);
    if (!buf_check(lines, err)) return false;
    const size_t n_done = file_write(s->fd, lines->data, lines->n_bytes);
    if (n_done < lines->n_bytes) {
        file_cannot_write(s->path, err);
        if (s->is_regular && n_done && !mend_end(s, lines->data, n_done))
            error_prepend(err, "its end may be cut short");
        return false;
    }
    s->n_written += (off_t)n_new;
    return !s->is_regular || lseek(s->fd, s->n_written, SEEK_SET) >= 0 ||
           file_cannot_write(s->path, err);
}

static void warn_of_failure(const struct spool *s) {
    if (s->options.is_live) log_warning("%s; nothing more is added to it", s->failure.message);
}

static void write_items(struct spool *s, struct buf *items) {
    if (s->failure.status == PAWL_OK) {
        if (s->options.format) s->options.format(s->options.user, &s->lines, items);
        if (!write_lines(s, s->options.format ? &s->lines : items, &s->failure)) warn_of_failure(s);
    }
    buf_truncate(&s->lines, 0);
    buf_truncate(items, 0);
}

/* Resting between writes spares a busy engine a wake-up at each step. Returns false at the end. */
static bool take_items(struct spool *s, double rest_until_ms, size_t *n_left_out) {
    const struct timespec until = clock_timespec(rest_until_ms);
    pthread_mutex_lock(&s->lock);
    while (!s->is_closing && clock_ms() < rest_until_ms)
        pthread_cond_timedwait(&s->wake, &s->lock, &until);
    s->is_idle = true;
    while (!s->is_closing && !s->waiting.n_bytes) pthread_cond_wait(&s->wake, &s->lock);
    s->is_idle = false;
    const struct buf empty = s->taken;
    s->taken = s->waiting;
    s->waiting = empty;
    *n_left_out = s->n_left_out;
    pthread_mutex_unlock(&s->lock);
    return s->taken.n_bytes > 0;
}

static void *spool_main(void *spool) {
    struct spool *s = spool;
    bool has_warned = false;
    size_t n_left_out;
    double rest_until_ms = 0;
    while (take_items(s, rest_until_ms, &n_left_out)) {
        rest_until_ms = clock_ms() + SPOOL_FLUSH_MS;
        if (n_left_out && !has_warned)
            log_warning("%s is written too slowly, so lines are missing from it", s->path);
        has_warned = n_left_out > 0;
        write_items(s, &s->taken);
    }
    return NULL;
}

void spool_add(struct spool *s, const void *head, size_t n_head_bytes, const void *tail,
               size_t n_tail_bytes) {
    pthread_mutex_lock(&s->lock);
    if (s->waiting.n_bytes < SPOOL_MOST_BYTES &&
        buf_reserve(&s->waiting, n_head_bytes + n_tail_bytes)) {
        buf_add(&s->waiting, head, n_head_bytes);
        buf_add(&s->waiting, tail, n_tail_bytes);
    } else {
        s->waiting.failed = false; /* what it holds is whole */
        s->n_left_out++;
    }
    if (s->is_idle) pthread_cond_signal(&s->wake);
    pthread_mutex_unlock(&s->lock);
    if (!s->has_thread && s->waiting.n_bytes >= BATCH_BYTES) write_items(s, &s->waiting);
}

/* ---- Its life ---- */

static void destroy(struct spool *s) {
    pthread_cond_destroy(&s->wake);
    pthread_mutex_destroy(&s->lock);
    buf_free(&s->waiting);
    buf_free(&s->taken);
    buf_free(&s->lines);
    mem_free(s->path);
    mem_free(s);
}

static bool start(struct spool *s, struct pawl_error *err) {
    const char *first_line = s->options.first_line;
    const bool replaces = !s->options.is_live && may_replace(s->path, first_line);
    struct stat older;
    s->is_regular = stat(s->path, &older) != 0 || S_ISREG(older.st_mode);
    s->is_draft = replaces && s->is_regular;
    s->fd =
        s->is_draft ? file_draft_open(&s->draft, s->path, err) : open_file(s->path, replaces, err);
    if (s->fd < 0) return false;
    s->has_thread = s->options.is_live;
    buf_add_string(&s->lines, first_line);
    const bool has_begun = write_lines(s, &s->lines, err);
    buf_truncate(&s->lines, 0);
    if (has_begun &&
        (!s->has_thread || thread_start_without_signals(&s->thread, spool_main, s, err)))
        return true;
    close(s->fd);
    if (s->is_draft) unlink(s->draft.path);
    if (!replaces) unlink(s->path);
    return false;
}

struct spool *spool_create(const struct spool_options *options, struct pawl_error *err) {
    struct spool *s = mem_zalloc(sizeof *s, err);
    if (!s) return NULL;
    s->options = *options;
    s->last_line = options->last_line ? options->last_line : "";
    pthread_mutex_init(&s->lock, NULL);
    clock_cond_init(&s->wake);
    s->path = mem_string(options->path, err);
    if (s->path && start(s, err)) return s;
    destroy(s);
    return NULL;
}

bool spool_close(struct spool *s, struct pawl_error *err) {
    if (!s) return true;
    if (s->has_thread) {
        pthread_mutex_lock(&s->lock);
        s->is_closing = true;
        pthread_cond_signal(&s->wake);
        pthread_mutex_unlock(&s->lock);
        pthread_join(s->thread, NULL);
    } else {
        write_items(s, &s->waiting);
    }
    if (!s->is_regular && s->failure.status == PAWL_OK) {
        buf_add_string(&s->lines, s->last_line);
        write_lines(s, &s->lines, &s->failure);
    }
    if (!s->is_draft && close(s->fd) != 0 && s->failure.status == PAWL_OK) {
        file_cannot_write(s->path, &s->failure);
        warn_of_failure(s);
    }
    if (s->n_left_out && s->failure.status == PAWL_OK)
        error_set(&s->failure, PAWL_IO, "%zu entries are missing from %s", s->n_left_out, s->path);
    if (s->is_draft && s->failure.status == PAWL_OK)
        file_draft_keep(&s->draft, s->fd, &s->failure);
    else if (s->is_draft)
        file_draft_drop(&s->draft, s->fd);
    const bool ok = s->failure.status == PAWL_OK;
    if (!ok) *err = s->failure;
    destroy(s);
    return ok;
}
