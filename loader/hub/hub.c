#include "loader/hub/hub.h"

#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/util.h"
#include "loader/gguf_name.h"
#include "loader/hub/api.h"
#include "loader/hub/download.h"
#include "loader/quant_method.h"
#include "loader/safetensors.h"

#include <errno.h>

/* What goes with safetensors weights, where the repository has it. */
static const char *const companions[] = {
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    QUANT_METHOD_MODELOPT_FILE,
};

struct model {
    const struct hub_options *options;
    const char *repository, *tag; /* the tag may be NULL */
    struct cache cache;
    struct client *client; /* NULL until the network is needed */
    json_t *listing;       /* of the commit that the cache has selected */
    struct listed_file weights;
    struct listed_file *missing; /* from the snapshot */
    size_t n_missing, missing_capacity;
};

/* ---- Names ---- */

/* How many bytes at `text` make an owner or a repository's name; 0 if they cannot. */
static size_t name_length(const char *text) {
    enum { MAX_NAME_BYTES = 96 };
    const size_t n =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    const bool valid = n > 0 && n <= MAX_NAME_BYTES && !strchr("-.", text[0]) &&
                       !strchr("-.", text[n - 1]) && !memmem(text, n, "--", 2) &&
                       !memmem(text, n, "..", 2);
    return valid ? n : 0;
}

/* The length of the owner/name that `name` starts with, or 0 if it was meant as a path. */
static size_t repository_length(const char *name) {
    const size_t n_owner = name_length(name);
    const size_t n_name = n_owner && name[n_owner] == '/' ? name_length(name + n_owner + 1) : 0;
    if (n_name == 0) return 0;
    const char *rest = name + n_owner + 1 + n_name;
    const bool valid =
        *rest ? rest[0] == ':' && rest[1]
              : !text_ends_with(name, ".gguf") && !text_ends_with(name, ".safetensors");
    return valid ? (size_t)(rest - name) : 0;
}

/* ---- What is missing ---- */

static bool is_gguf(const struct model *m) { return text_ends_with(m->weights.path, ".gguf"); }

static bool is_sharded(const struct model *m) {
    return strcmp(m->weights.path, SAFETENSORS_INDEX) == 0;
}

static bool require(struct model *m, const struct listed_file *f, struct pawl_error *err) {
    if (cache_has_file(&m->cache, f)) return true;
    if (!mem_grow(&m->missing, &m->missing_capacity, m->n_missing + 1, sizeof *f, err))
        return false;
    m->missing[m->n_missing++] = *f;
    return true;
}

static bool require_shards(struct model *m, struct pawl_error *err) {
    const char *index = cache_snapshot_path(&m->cache, SAFETENSORS_INDEX, err), *name;
    json_t *shards = index ? safetensors_shards(index, err) : NULL, *unused;
    bool ok = shards != NULL;
    json_object_foreach(shards, name, unused) {
        struct listed_file f;
        const char *kept = arena_copy(&m->cache.memory, name, strlen(name), err);
        if (kept && !listing_file(&f, m->listing, kept))
            ok = error_set(err, PAWL_BAD_MODEL, "the repository lacks the shard %s", name);
        else
            ok = kept && require(m, &f, err);
        if (!ok) break;
    }
    json_decref(shards);
    return ok;
}

static bool require_parts(struct model *m, struct pawl_error *err) {
    const struct gguf_name name = gguf_name_parse(m->weights.path);
    for (int part = 1; part <= name.n_parts; part++) {
        struct listed_file f;
        const char *path = gguf_name_of_part(&m->cache.memory, name, part, err);
        if (path && !listing_file(&f, m->listing, path))
            return error_set(err, PAWL_BAD_MODEL, "the repository lacks the part %s", path);
        if (!path || !require(m, &f, err)) return false;
    }
    return true;
}

static bool require_if_listed(struct model *m, const char *path, struct pawl_error *err) {
    struct listed_file f;
    return !listing_file(&f, m->listing, path) || require(m, &f, err);
}

/* Where these are settled, the older files that repeat them are never read. */
struct settled {
    bool special_tokens, chat_template;
};

static struct settled find_settled(struct model *m) {
    struct pawl_error ignored;
    const char *path = cache_snapshot_path(&m->cache, "tokenizer_config.json", &ignored);
    json_t *config = path ? json_parse_file(path, &ignored) : NULL;
    const struct settled settled = {
        .special_tokens = json_object_get(config, "added_tokens_decoder"),
        .chat_template = json_object_get(config, "chat_template") ||
                         json_object_get(m->listing, "chat_template.jinja"),
    };
    json_decref(config);
    return settled;
}

/* Small files come first, so that a refusal comes before a long wait. Needs the index of shards. */
static bool find_missing(struct model *m, struct pawl_error *err) {
    m->n_missing = 0;
    if (is_gguf(m)) return require_parts(m, err);
    for (size_t i = 0; i < COUNT_OF(companions); i++)
        if (!require_if_listed(m, companions[i], err)) return false;
    const struct settled settled = find_settled(m);
    return (settled.special_tokens || require_if_listed(m, "special_tokens_map.json", err)) &&
           (settled.chat_template || require_if_listed(m, "chat_template.json", err)) &&
           (is_sharded(m) ? require_shards(m, err) : require(m, &m->weights, err));
}

/* With no listing, a file that was never fetched looks like one that the repository lacks. But a
 * snapshot that has all these lacks nothing that matters. */
static bool has_all_settings(struct model *m) {
    return json_object_get(m->listing, "generation_config.json") &&
           json_object_get(m->listing, "tokenizer_config.json") && find_settled(m).chat_template;
}

enum cached { CACHED_NOT, CACHED_PERHAPS, CACHED_WHOLE };

/* Under CACHED_NOT, `why` says what is lacking. */
static enum cached look_in_cache(struct model *m, struct pawl_error *why) {
    error_set(why, PAWL_UNAVAILABLE, "it is neither a local path nor whole in the cache at %s",
              m->options->cache_folder);
    if (!m->cache.commit) return CACHED_NOT;
    m->listing = cache_saved_listing(&m->cache);
    const bool listed = m->listing != NULL;
    if (!listed) m->listing = cache_scan(&m->cache);

    struct pawl_error ignored;
    if (!listing_choose(&m->weights, m->listing, m->tag, listed ? why : &ignored) ||
        !find_missing(m, &ignored))
        return CACHED_NOT;
    if (m->n_missing > 0) {
        error_set(why, PAWL_UNAVAILABLE, "the cache at %s lacks %s", m->options->cache_folder,
                  m->missing[0].path);
        return CACHED_NOT;
    }
    return listed || is_gguf(m) || has_all_settings(m) ? CACHED_WHOLE : CACHED_PERHAPS;
}

/* ---- Fetching ---- */

static bool fetch_file(struct model *m, const struct listed_file *f, int index, int n_files,
                       struct pawl_error *err) {
    if (!f->blob)
        return error_set(err, PAWL_UNAVAILABLE,
                         "the hub withholds the checksum of %s, as it does for "
                         "a gated model; accept its terms and set HF_TOKEN",
                         f->path);
    struct buf url = {0};
    api_file_url(&url, m->client, m->repository, m->cache.commit, f->path);
    const struct download d = {m->client, &m->cache, m->options, url.data, f, index, n_files};
    const bool ok = buf_check(&url, err) &&
                    (cache_has_blob(&m->cache, f) || download_blob(&d, err)) &&
                    cache_link(&m->cache, f, err);
    buf_free(&url);
    return ok || error_context(err, "%s", f->path);
}

/* Selects a commit on the hub, the newest if `commit` is NULL. */
static bool list_commit(struct model *m, const char *commit, struct pawl_error *err) {
    if (!m->client) m->client = client_create(m->options, err);
    if (!m->client) return false;
    if (!commit) commit = api_newest_commit(m->client, m->repository, &m->cache.memory, err);
    json_t *listing = commit ? api_listing(m->client, m->repository, commit, err) : NULL;
    if (!listing) return false;
    json_decref(m->listing);
    m->listing = listing;
    return cache_select(&m->cache, commit, err);
}

static bool fetch_listed(struct model *m, struct pawl_error *err) {
    if (!listing_choose(&m->weights, m->listing, m->tag, err)) return false;
    if (is_sharded(m) && !cache_has_file(&m->cache, &m->weights) &&
        !fetch_file(m, &m->weights, 0, 0, err))
        return false;
    if (!find_missing(m, err)) return false;

    int n_downloads = 0, index = 0;
    for (size_t i = 0; i < m->n_missing; i++)
        n_downloads += !cache_has_blob(&m->cache, &m->missing[i]);
    for (size_t i = 0; i < m->n_missing; i++) {
        const bool is_download = !cache_has_blob(&m->cache, &m->missing[i]);
        if (!fetch_file(m, &m->missing[i], index, n_downloads, err)) return false;
        index += is_download;
    }

    /* Last, so that the revision in use stays usable if fetching a newer one fails. */
    return cache_adopt(&m->cache, m->listing, err);
}

/* Keeps to the cached commit where it can: on a newer one, the files that were fetched before may
 * differ, and would then be lost to offline use. */
static bool fetch_at_cached_commit_or_newest(struct model *m, struct pawl_error *err) {
    const bool listed = list_commit(m, m->cache.commit, err);
    const bool lacks_model = listed && !listing_choose(&m->weights, m->listing, m->tag, err);
    if (listed && !lacks_model && fetch_listed(m, err)) return true;
    const bool newest_may_help = lacks_model || err->status == PAWL_BAD_MODEL ||
                                 (m->client && client_was_refused(m->client));
    return newest_may_help && list_commit(m, NULL, err) && fetch_listed(m, err);
}

static bool make_whole(struct model *m, struct pawl_error *err) {
    const struct hub_options *o = m->options;
    struct pawl_error why;
    const enum cached cached = look_in_cache(m, &why);
    if (o->offline && o->refresh)
        return error_set(err, PAWL_UNAVAILABLE,
                         "cannot look for a newer revision while HF_HUB_OFFLINE is set");
    if (o->offline && cached == CACHED_NOT)
        return error_set(err, PAWL_UNAVAILABLE, "%s; unset HF_HUB_OFFLINE to ask the hub",
                         why.message);
    if (o->refresh || !m->cache.commit) return list_commit(m, NULL, err) && fetch_listed(m, err);
    if (cached == CACHED_NOT) return fetch_at_cached_commit_or_newest(m, err);
    if (o->offline || cached == CACHED_WHOLE) return true;

    if (list_commit(m, m->cache.commit, err) && fetch_listed(m, err)) return true;
    log_warning("%s may lack some settings, but is used as cached: %s", m->repository,
                err->message);
    return true;
}

static char *resolve_repository(struct model *m, struct pawl_error *err) {
    if (!m->options->cache_folder) {
        error_set(err, PAWL_BAD_INPUT, "there is no folder for the cache; set HF_HOME");
        return NULL;
    }
    if (!cache_open(&m->cache, m->options->cache_folder, m->repository, err) || !make_whole(m, err))
        return NULL;
    return is_gguf(m) ? mem_printf(err, "%s/%s", m->cache.snapshot, m->weights.path)
                      : mem_string(m->cache.snapshot, err);
}

char *hub_resolve(const char *name, const struct hub_options *options, struct pawl_error *err) {
    if (file_exists(name)) return mem_string(name, err);
    const int reason = errno;
    const size_t n_bytes = repository_length(name);
    if (n_bytes == 0) {
        error_set(err, PAWL_IO,
                  "cannot read %s: %s; a model is a GGUF file, a safetensors folder, or "
                  "a hub name such as owner/name or owner/name:Q4_K_M",
                  name, strerror(reason));
        return NULL;
    }
    char *repository = mem_copy(name, n_bytes, err);
    if (!repository) return NULL;
    struct model m = {options, repository, .tag = name[n_bytes] ? name + n_bytes + 1 : NULL};
    char *path = resolve_repository(&m, err);

    /* models/llama may be a slip in a path just as well as a name on the hub. */
    repository[strcspn(repository, "/")] = '\0';
    if (!path && file_is_folder(repository))
        error_context(err, "%s is not in the folder %s, and as a hub name it fails", name,
                      repository);
    else if (!path)
        error_context(err, "%s", name);

    mem_free(m.missing);
    json_decref(m.listing);
    client_destroy(m.client);
    cache_close(&m.cache);
    mem_free(repository);
    return path;
}
