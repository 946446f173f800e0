#include "loader/hub/api.h"

#include "base/digest.h"
#include "loader/hub/listing.h"

#include <ctype.h>
#include <string.h>

enum { MAX_REPLY_BYTES = 16 << 20, MAX_PAGES = 100 /* of a thousand files each */ };

static bool not_a_hub(const struct client *c, const char *fault, struct pawl_error *err) {
    return error_set(err, PAWL_IO, "the answer from %s %s; check HF_ENDPOINT and any proxy",
                     client_endpoint(c), fault);
}

static bool gather(void *user, uint64_t at, const char *data, size_t n_bytes,
                   struct pawl_error *err) {
    if (at > MAX_REPLY_BYTES)
        return error_set(err, PAWL_IO, "the hub's answer is over %d bytes", MAX_REPLY_BYTES);
    buf_add(user, data, n_bytes);
    return buf_check(user, err);
}

/* Replaces `url` with that of the next page, or with nothing. */
static json_t *get_json(struct client *c, struct buf *url, struct pawl_error *err) {
    struct buf body = {0}, next = {0};
    const struct client_request request = {url->data, 0, gather, &body, &next};
    json_t *value = NULL;
    if (buf_check(url, err) && client_get(c, &request, err) && buf_check(&next, err)) {
        value = json_parse(buf_text(&body), body.n_bytes, err);
        if (!value && err->status == PAWL_BAD_INPUT) not_a_hub(c, "is not JSON", err);
    }
    buf_free(&body);
    buf_free(url);
    *url = next;
    return value;
}

const char *api_newest_commit(struct client *c, const char *repository, struct arena *memory,
                              struct pawl_error *err) {
    struct buf url = {0};
    buf_printf(&url, "%s/api/models/%s", client_endpoint(c), repository);
    json_t *model = get_json(c, &url, err);
    const char *sha = json_string_value(json_object_get(model, "sha")), *commit = NULL;
    if (listing_is_hash(sha, DIGEST_SHA1))
        commit = arena_copy(memory, sha, DIGEST_SHA1, err);
    else if (model)
        not_a_hub(c, "names no commit", err);
    json_decref(model);
    buf_free(&url);
    return commit;
}

static bool add_page(json_t *listing, const struct client *c, json_t *page,
                     struct pawl_error *err) {
    if (!json_is_array(page)) return not_a_hub(c, "is no list of files", err);
    size_t i;
    json_t *item;
    json_array_foreach(page, i, item) {
        const char *path = json_string_value(json_object_get(item, "path"));
        json_t *size = json_object_get(item, "size"), *blob = json_object_get(item, "oid");
        json_t *large = json_object_get(json_object_get(item, "lfs"), "oid");
        if (!json_is_word(json_object_get(item, "type"), "file") || !path ||
            !json_is_integer(size) || !json_is_string(blob))
            continue;
        json_t *entry = json_pack("{sO sO sO*}", "size", size, "blob_id", blob, "lfs_sha256",
                                  json_is_string(large) ? large : NULL);
        if (json_object_set_new(listing, path, entry) != 0) return error_no_memory(err);
    }
    return true;
}

json_t *api_listing(struct client *c, const char *repository, const char *commit,
                    struct pawl_error *err) {
    struct buf url = {0};
    buf_printf(&url, "%s/api/models/%s/tree/%s?recursive=true", client_endpoint(c), repository,
               commit);
    json_t *listing = json_object();
    bool ok = true;
    for (int n_pages = 0; ok && (n_pages == 0 || url.n_bytes); n_pages++) {
        json_t *page = get_json(c, &url, err);
        ok = page && add_page(listing, c, page, err) &&
             (n_pages < MAX_PAGES || not_a_hub(c, "has too many pages", err));
        json_decref(page);
    }
    buf_free(&url);
    if (ok) return listing;
    json_decref(listing);
    return NULL;
}

void api_file_url(struct buf *out, const struct client *c, const char *repository,
                  const char *commit, const char *path) {
    buf_printf(out, "%s/%s/resolve/%s/", client_endpoint(c), repository, commit);
    for (const unsigned char *s = (const unsigned char *)path; *s; s++) {
        if (*s < 0x80 && (isalnum(*s) || strchr("/-._~", *s)))
            buf_add_char(out, (char)*s);
        else
            buf_printf(out, "%%%02X", *s);
    }
}
