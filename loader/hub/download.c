#include "loader/hub/download.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/util.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { REPORT_EVERY_MS = 100, MAX_REQUESTS = 20, HASH_STEP_BYTES = 16 << 20 };

struct transfer {
    const struct download *d;
    const char *path; /* of the unfinished blob */
    int fd;
    struct digest digest;         /* of what is on disk, */
    struct hub_progress progress; /* which is progress.n_bytes long */
    double reported_ms;
    bool hopeless; /* it failed in a way that asking again will not cure */
};

static void report(struct transfer *t) {
    const struct hub_options *o = t->d->options;
    if (!o->progress || t->d->n_files == 0) return;
    if (!t->progress.finished && clock_ms() - t->reported_ms < REPORT_EVERY_MS) return;
    t->reported_ms = clock_ms();
    o->progress(o->user, &t->progress);
}

static void start_digest(struct transfer *t) {
    const struct listed_file *f = t->d->file;
    t->digest = digest_start((enum digest_kind)strlen(f->blob));
    if (t->digest.kind != DIGEST_SHA1) return;
    char header[32]; /* git hashes this, with its NUL, before the contents */
    const int n_bytes = snprintf(header, sizeof header, "blob %" PRIu64, f->n_bytes);
    digest_add(&t->digest, header, (size_t)n_bytes + 1);
}

static bool start_again(struct transfer *t, struct pawl_error *err) {
    start_digest(t);
    t->progress.n_bytes = t->progress.n_resumed_bytes = 0;
    return ftruncate(t->fd, 0) == 0 || cache_cannot_write(t->path, err);
}

static bool resume(struct transfer *t, struct pawl_error *err) {
    struct file_map held;
    if (!file_map(&held, t->path, err)) return false;
    const size_t n_held = held.n_bytes;
    const bool fits = n_held <= t->d->file->n_bytes;
    t->progress.n_bytes = t->progress.n_resumed_bytes = n_held;
    start_digest(t);
    for (size_t at = 0; fits && at < n_held; at += HASH_STEP_BYTES) {
        const size_t n = min_size(n_held - at, HASH_STEP_BYTES);
        report(t);
        digest_add(&t->digest, held.data + at, n);
        file_drop_pages(held.data + at, n);
    }
    file_unmap(&held);
    return fits || start_again(t, err);
}

static bool append(struct transfer *t, const char *data, size_t n_bytes, struct pawl_error *err) {
    if (n_bytes > t->progress.n_total_bytes - t->progress.n_bytes)
        return error_set(err, PAWL_IO, "the hub sent more than the %" PRIu64 " bytes that it lists",
                         t->progress.n_total_bytes);
    const size_t n_written = file_write(t->fd, data, n_bytes);
    t->progress.n_bytes += n_written;
    if (n_written < n_bytes) return cache_cannot_write(t->path, err);
    digest_add(&t->digest, data, n_bytes);
    report(t);
    return true;
}

static bool receive(void *user, uint64_t at, const char *data, size_t n_bytes,
                    struct pawl_error *err) {
    struct transfer *t = user;
    const bool range_ignored = at < t->progress.n_bytes;
    t->hopeless = (range_ignored && !start_again(t, err)) || !append(t, data, n_bytes, err);
    return !t->hopeless;
}

/* Asks again after a break, for as long as each request gets further than the last. */
static bool fetch_rest(struct transfer *t, struct pawl_error *err) {
    for (int n_requests = 1; t->progress.n_bytes < t->progress.n_total_bytes; n_requests++) {
        const struct client_request request = {t->d->url, t->progress.n_bytes, receive, t, NULL};
        const bool ok = client_get(t->d->client, &request, err);
        if (t->hopeless) return false;
        if (t->progress.n_bytes == t->progress.n_total_bytes) break;
        if (t->progress.n_bytes > request.first_byte && n_requests < MAX_REQUESTS) continue;
        if (ok) error_set(err, PAWL_IO, "the hub sent less than it lists");
        if (t->progress.n_bytes == 0) return false;
        return error_set(err, err->status,
                         "%s; %" PRIu64 " of %" PRIu64 " bytes are kept, and the "
                         "next try resumes",
                         err->message, t->progress.n_bytes, t->progress.n_total_bytes);
    }
    return true;
}

static bool is_intact(const struct transfer *t) {
    return strcmp(digest_result(t->digest).text, t->d->file->blob) == 0;
}

static bool fill(struct transfer *t, struct pawl_error *err) {
    if (!resume(t, err) || !fetch_rest(t, err)) return false;

    /* The fault may lie in what was on disk, so that gets one try afresh. */
    if (!is_intact(t) && t->progress.n_resumed_bytes > 0 &&
        !(start_again(t, err) && fetch_rest(t, err)))
        return false;
    if (is_intact(t)) return fsync(t->fd) == 0 || cache_cannot_write(t->path, err);
    unlink(t->path);
    return error_set(err, PAWL_IO, "its checksum is %s, but the hub lists %s; try again",
                     digest_result(t->digest).text, t->d->file->blob);
}

static bool write_blob(struct transfer *t, struct pawl_error *err) {
    const char *blob = cache_blob_path(t->d->cache, t->d->file, err);
    t->fd = blob ? cache_open_unfinished(t->d->cache, &t->path, t->d->file, err) : -1;
    if (t->fd < 0) return false;
    const bool ok = fill(t, err) && (rename(t->path, blob) == 0 || cache_cannot_write(blob, err));
    close(t->fd);
    return ok;
}

static bool take_lock(struct transfer *t, int lock, struct pawl_error *err) {
    while (flock(lock, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK && errno != EINTR)
            return cache_cannot_write(t->d->cache->lock_folder, err);
        t->progress.waiting = true;
        report(t);
        nanosleep(&(struct timespec){.tv_nsec = REPORT_EVERY_MS * 1000000L}, NULL);
    }
    t->progress.waiting = false;
    return true;
}

bool download_blob(const struct download *d, struct pawl_error *err) {
    struct transfer t = {
        .d = d,
        .progress = {d->file->path, d->file_index, d->n_files, .n_total_bytes = d->file->n_bytes},
    };
    const int lock = cache_open_lock(d->cache, d->file, err);
    if (lock < 0) return false;
    bool ok = take_lock(&t, lock, err);
    if (ok && cache_has_blob(d->cache, d->file))
        t.progress.n_bytes = t.progress.n_resumed_bytes = d->file->n_bytes;
    else if (ok)
        ok = write_blob(&t, err);
    close(lock);
    t.progress.finished = true;
    report(&t);
    return ok;
}
