#include "loader/hub/cache.h"

#include "base/digest.h"
#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_SCAN_DEPTH = 4 };

/* ---- Finding ---- */

bool cache_select(struct cache *c, const char *commit, struct pawl_error *err) {
    c->commit = arena_copy(&c->memory, commit, strlen(commit), err);
    c->snapshot = arena_printf(&c->memory, err, "%s/snapshots/%s", c->folder, commit);
    return c->commit && c->snapshot;
}

bool cache_open(struct cache *c, const char *root, const char *repository, struct pawl_error *err) {
    *c = (struct cache){0};
    const int n_owner = (int)strcspn(repository, "/");
    const char *name = arena_printf(&c->memory, err, "models--%.*s--%s", n_owner, repository,
                                    repository + n_owner + 1);
    if (!name) return false;
    c->folder = arena_printf(&c->memory, err, "%s/%s", root, name);
    c->lock_folder = arena_printf(&c->memory, err, "%s/.locks/%s", root, name);
    const char *ref = arena_printf(&c->memory, err, "%s/%s/refs/main", root, name);
    if (!c->folder || !c->lock_folder || !ref) return false;
    if (!file_exists(ref)) return true;

    struct buf commit = {0};
    bool ok = file_read(&commit, ref, err);
    buf_truncate(&commit, strcspn(buf_text(&commit), "\r\n"));
    if (ok && listing_is_hash(commit.data, DIGEST_SHA1)) ok = cache_select(c, commit.data, err);
    buf_free(&commit);
    return ok;
}

void cache_close(struct cache *c) { arena_free(&c->memory); }

const char *cache_snapshot_path(struct cache *c, const char *path, struct pawl_error *err) {
    return arena_printf(&c->memory, err, "%s/%s", c->snapshot, path);
}

const char *cache_blob_path(struct cache *c, const struct listed_file *f, struct pawl_error *err) {
    return arena_printf(&c->memory, err, "%s/blobs/%s", c->folder, f->blob);
}

static bool has_size(const char *path, uint64_t n_bytes) {
    struct stat info;
    return path && stat(path, &info) == 0 && S_ISREG(info.st_mode) &&
           (uint64_t)info.st_size == n_bytes;
}

bool cache_has_file(struct cache *c, const struct listed_file *f) {
    struct pawl_error ignored;
    return has_size(cache_snapshot_path(c, f->path, &ignored), f->n_bytes);
}

bool cache_has_blob(struct cache *c, const struct listed_file *f) {
    struct pawl_error ignored;
    return f->blob && has_size(cache_blob_path(c, f, &ignored), f->n_bytes);
}

static json_t *read_listing(struct cache *c, const char *folder) {
    struct pawl_error ignored;
    const char *path =
        arena_printf(&c->memory, &ignored, "%s/%s/%s.json", c->folder, folder, c->commit);
    json_t *saved = path ? json_parse_file(path, &ignored) : NULL;
    json_t *files = json_object_get(saved, "files");
    const bool known = json_integer_value(json_object_get(saved, "format_version")) == 1;
    files = known && json_is_object(files) ? json_incref(files) : NULL;
    json_decref(saved);
    return files;
}

json_t *cache_saved_listing(struct cache *c) {
    json_t *own = read_listing(c, "pawl-trees");
    return own ? own : read_listing(c, "trees");
}

static void scan_folder(json_t *listing, struct cache *c, const char *folder, int depth) {
    DIR *dir = depth < MAX_SCAN_DEPTH ? opendir(folder) : NULL;
    if (!dir) return;
    for (const struct dirent *entry; (entry = readdir(dir));) {
        struct pawl_error ignored;
        struct stat info;
        const char *path = arena_printf(&c->memory, &ignored, "%s/%s", folder, entry->d_name);
        if (entry->d_name[0] == '.' || !path || stat(path, &info) != 0) continue;
        if (S_ISDIR(info.st_mode))
            scan_folder(listing, c, path, depth + 1);
        else
            json_object_set_new(listing, path + strlen(c->snapshot) + 1,
                                json_pack("{sI}", "size", (json_int_t)info.st_size));
    }
    closedir(dir);
}

json_t *cache_scan(struct cache *c) {
    json_t *listing = json_object();
    scan_folder(listing, c, c->snapshot, 0);
    return listing;
}

/* ---- Writing ---- */

bool cache_cannot_write(const char *path, struct pawl_error *err) {
    return error_set(err, PAWL_IO, "cannot write %s: %s; HF_HOME chooses where models are kept",
                     path, strerror(errno));
}

/* Makes the folders that lead to `path`. As in the next function, a NULL path has failed already.
 */
static bool make_folders(const char *path, struct pawl_error *err) {
    if (!path) return false;
    const size_t n_bytes = (size_t)(strrchr(path, '/') - path);
    return file_make_folders(path, n_bytes, 0777) || cache_cannot_write(path, err);
}

static int create_file(const char *path, int flags, struct pawl_error *err) {
    if (!make_folders(path, err)) return -1;
    const int fd = open(path, flags | O_CREAT | O_WRONLY | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (fd < 0) cache_cannot_write(path, err);
    return fd;
}

int cache_open_lock(struct cache *c, const struct listed_file *f, struct pawl_error *err) {
    return create_file(arena_printf(&c->memory, err, "%s/%s.lock", c->lock_folder, f->blob), 0,
                       err);
}

int cache_open_unfinished(struct cache *c, const char **path, const struct listed_file *f,
                          struct pawl_error *err) {
    *path = arena_printf(&c->memory, err, "%s/blobs/%s.incomplete", c->folder, f->blob);
    return create_file(*path, O_APPEND, err);
}

/* What is made under this name and then renamed is never seen half made by another process. */
static const char *draft_path(struct cache *c, struct pawl_error *err) {
    return arena_printf(&c->memory, err, "%s/draft.%d", c->folder, (int)gettid());
}

static bool publish(bool made, const char *draft, const char *path, struct pawl_error *err) {
    if (made && rename(draft, path) == 0) return true;
    cache_cannot_write(path, err);
    unlink(draft);
    return false;
}

bool cache_link(struct cache *c, const struct listed_file *f, struct pawl_error *err) {
    const char *path = cache_snapshot_path(c, f->path, err), *draft = draft_path(c, err);
    if (!draft || !make_folders(path, err)) return false;
    struct buf target = {0};
    for (const char *s = f->path; (s = strchr(s, '/')); s++) buf_add_string(&target, "../");
    buf_printf(&target, "../../blobs/%s", f->blob);
    unlink(draft);
    const bool ok =
        buf_check(&target, err) && publish(symlink(target.data, draft) == 0, draft, path, err);
    buf_free(&target);
    return ok;
}

static bool write_text(struct cache *c, const char *path, const char *text,
                       struct pawl_error *err) {
    const char *draft = draft_path(c, err);
    const int fd = make_folders(path, err) ? create_file(draft, O_TRUNC, err) : -1;
    if (fd < 0) return false;
    const bool written = dprintf(fd, "%s", text) >= 0;
    return publish(close(fd) == 0 && written, draft, path, err);
}

static bool save_listing(struct cache *c, const json_t *listing, struct pawl_error *err) {
    struct buf text = {0};
    buf_add_string(&text, "{\"format_version\":1,\"files\":");
    json_write(&text, listing);
    buf_add_string(&text, "}\n");
    const char *path = arena_printf(&c->memory, err, "%s/pawl-trees/%s.json", c->folder, c->commit);
    const bool ok = buf_check(&text, err) && write_text(c, path, text.data, err);
    buf_free(&text);
    return ok;
}

bool cache_adopt(struct cache *c, json_t *listing, struct pawl_error *err) {
    const char *path;
    json_t *entry;
    json_object_foreach(listing, path, entry) {
        struct listed_file f;
        if (listing_file(&f, listing, path) && cache_has_blob(c, &f) && !cache_has_file(c, &f) &&
            !cache_link(c, &f, err))
            return false;
    }
    return save_listing(c, listing, err) &&
           write_text(c, arena_printf(&c->memory, err, "%s/refs/main", c->folder), c->commit, err);
}
