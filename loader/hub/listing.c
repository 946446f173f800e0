#include "loader/hub/listing.h"

#include "base/digest.h"
#include "base/text.h"
#include "base/util.h"
#include "loader/gguf_name.h"
#include "loader/safetensors.h"

#include <string.h>

/* The tags that pawl can run, from the usual choice to the last resort. */
static const char *const default_tags[] = {"Q4_K_M", "Q4_K_S", "Q4_0", "Q5_K_M", "Q5_K_S",
                                           "Q6_K",   "Q8_0",   "BF16", "F16",    "F32"};

bool listing_is_hash(const char *text, size_t n_digits) {
    return text && strspn(text, "0123456789abcdef") == n_digits && text[n_digits] == '\0';
}

/* No part may be empty, or dots alone. Control characters would reach the terminal. */
static bool is_safe_path(const char *path) {
    for (const char *s = path; *s; s++)
        if ((unsigned char)*s < ' ' || *s == '\x7f') return false;
    for (const char *part = path;; part++) {
        const size_t n_bytes = strcspn(part, "/");
        if (strspn(part, ".") == n_bytes) return false;
        part += n_bytes;
        if (!*part) return true;
    }
}

bool listing_file(struct listed_file *out, const json_t *listing, const char *path) {
    const json_t *entry = json_object_get(listing, path), *size = json_object_get(entry, "size");
    if (!json_is_integer(size) || json_integer_value(size) < 0 || !is_safe_path(path)) return false;
    const json_t *large = json_object_get(entry, "lfs_sha256");
    const char *blob = json_string_value(large ? large : json_object_get(entry, "blob_id"));
    const bool valid = listing_is_hash(blob, large ? DIGEST_SHA256 : DIGEST_SHA1);
    *out = (struct listed_file){path, valid ? blob : NULL, (uint64_t)json_integer_value(size)};
    return true;
}

static const char *last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Repositories also hold vision projectors, draft heads and importance matrices as GGUF. A split
 * file goes by its first part. */
static bool is_gguf_model(const char *path) {
    const char *name = last_part(path);
    return text_ends_with(name, ".gguf") && is_safe_path(path) && !strcasestr(name, "mmproj") &&
           !text_starts_with(name, "mtp-") && !text_starts_with(name, "imatrix") &&
           gguf_name_parse(name).part == 1;
}

/* Where `tag` stands as a word of its own in a file's name: Q4_K is not in Q4_K_M, nor F16 in BF16.
 * NULL if nowhere. */
static const char *find_tag(const char *name, const char *tag) {
    for (const char *at = name; (at = strcasestr(at, tag)); at++) {
        const char after = at[strlen(tag)];
        if ((at == name || strchr("-._", at[-1])) && (after == '-' || after == '.')) return at;
    }
    return NULL;
}

static bool has_tag(const char *path, const char *tag) {
    return is_gguf_model(path) && find_tag(last_part(path), tag);
}

/* A folder that is named for the tag, as in Q6_K/model-Q6_K.gguf, tells no two models apart. */
static struct gguf_name telling_name(const char *path, const char *tag) {
    const char *name = last_part(path);
    return gguf_name_parse(strcasestr(path, tag) < name ? name : path);
}

/* Negative if `a` is the plainer: the shorter name, or else the one in fewer parts. */
static int compare_plainness(struct gguf_name a, struct gguf_name b) {
    if (a.n_stem_bytes != b.n_stem_bytes) return a.n_stem_bytes < b.n_stem_bytes ? -1 : 1;
    return a.n_parts - b.n_parts;
}

/* Of model-Q6_K and model-UD-Q6_K the shorter is meant. Names that differ sooner, as small-Q6_K
 * and large-Q6_K do, leave the tag ambiguous: that, or no match, gives NULL. */
static const char *find_tagged(json_t *listing, const char *tag) {
    const char *found = NULL, *path;
    struct gguf_name best = {0};
    json_t *entry;
    json_object_foreach(listing, path, entry) {
        if (!has_tag(path, tag)) continue;
        const struct gguf_name name = telling_name(path, tag);
        if (found && compare_plainness(name, best) >= 0) continue;
        found = path;
        best = name;
    }
    if (!found) return NULL;
    const size_t n_before = (size_t)(find_tag(last_part(found), tag) - best.path);
    json_object_foreach(listing, path, entry) {
        if (path == found || !has_tag(path, tag)) continue;
        const struct gguf_name other = telling_name(path, tag);
        const size_t n_same =
            other.n_stem_bytes == best.n_stem_bytes ? best.n_stem_bytes : n_before;
        if (compare_plainness(other, best) == 0 || strncmp(other.path, best.path, n_same) != 0)
            return NULL;
    }
    return found;
}

static const char *find_default(json_t *listing) {
    const char *found = NULL, *path;
    for (size_t i = 0; i < COUNT_OF(default_tags); i++)
        if ((found = find_tagged(listing, default_tags[i]))) return found;
    json_t *entry;
    json_object_foreach(listing, path, entry) {
        if (!is_gguf_model(path)) continue;
        if (found) return NULL;
        found = path;
    }
    return found;
}

/* Lists a tag for each GGUF model: its name without the words that all the names start with. */
static void list_tags(struct buf *out, json_t *listing) {
    const char *first = NULL, *path;
    size_t n_shared = 0;
    json_t *entry;
    json_object_foreach(listing, path, entry) {
        if (!is_gguf_model(path)) continue;
        const char *name = last_part(path);
        const size_t n_stem_bytes = gguf_name_parse(name).n_stem_bytes;
        if (!first) {
            first = name;
            n_shared = n_stem_bytes;
        }
        while (n_shared > 0 && (strncmp(name, first, n_shared) != 0 ||
                                !strchr("-.", first[n_shared - 1]) || n_shared >= n_stem_bytes))
            n_shared--;
    }
    json_object_foreach(listing, path, entry) {
        if (!is_gguf_model(path)) continue;
        const char *tag = last_part(path) + n_shared;
        buf_printf(out, "%s%.*s", out->n_bytes ? ", " : "", (int)gguf_name_parse(tag).n_stem_bytes,
                   tag);
    }
}

static bool explain_no_choice(json_t *listing, const char *tag, struct pawl_error *err) {
    struct buf tags = {0};
    list_tags(&tags, listing);
    if (tags.n_bytes && tag)
        error_set(err, PAWL_UNAVAILABLE, "no single GGUF file has that tag; the tags are %s",
                  tags.data);
    else if (tags.n_bytes)
        error_set(err, PAWL_UNAVAILABLE, "add a colon and one of these tags: %s", tags.data);
    else if (tag)
        error_set(err, PAWL_UNAVAILABLE,
                  "the repository has no GGUF files; leave out the tag, and "
                  "use --quant to quantise safetensors weights");
    else
        error_set(err, PAWL_BAD_MODEL,
                  "the repository has neither a GGUF file nor all of "
                  "config.json, tokenizer.json and " SAFETENSORS_SINGLE " or its index");
    buf_free(&tags);
    return false;
}

bool listing_choose(struct listed_file *out, json_t *listing, const char *tag,
                    struct pawl_error *err) {
    if (!tag && json_object_get(listing, "config.json") &&
        json_object_get(listing, "tokenizer.json") &&
        (listing_file(out, listing, SAFETENSORS_SINGLE) ||
         listing_file(out, listing, SAFETENSORS_INDEX)))
        return true;
    const char *path = !tag                           ? find_default(listing)
                       : text_ends_with(tag, ".gguf") ? tag
                                                      : find_tagged(listing, tag);
    return (path && listing_file(out, listing, path)) || explain_no_choice(listing, tag, err);
}
