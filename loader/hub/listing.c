#include "loader/hub/listing.h"

#include "base/digest.h"
#include "base/text.h"
#include "base/util.h"
#include "loader/safetensors.h"

#include <fnmatch.h>
#include <strings.h>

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

static bool is_split(const char *path) { return fnmatch("*-0*-of-0*.gguf", path, 0) == 0; }

/* Repositories also hold vision projectors, draft heads and importance matrices as GGUF. */
static bool is_gguf_model(const char *path) {
    const char *name = last_part(path);
    return text_ends_with(name, ".gguf") && is_safe_path(path) && !strcasestr(name, "mmproj") &&
           !text_starts_with(name, "mtp-") && !text_starts_with(name, "imatrix");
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

static bool can_run(const char *path) { return is_gguf_model(path) && !is_split(path); }

/* Of model-Q6_K and model-UD-Q6_K the shorter is meant. Names that differ sooner, as small-Q6_K
 * and large-Q6_K do, leave the tag ambiguous: that, or no match, gives NULL. */
static const char *find_tagged(json_t *listing, const char *tag) {
    const char *best = NULL, *path;
    json_t *entry;
    json_object_foreach(listing, path, entry) {
        if (can_run(path) && find_tag(last_part(path), tag) &&
            (!best || strlen(path) < strlen(best)))
            best = path;
    }
    if (!best) return NULL;
    const size_t n_before = (size_t)(find_tag(last_part(best), tag) - best);
    json_object_foreach(listing, path, entry) {
        if (path != best && can_run(path) && find_tag(last_part(path), tag) &&
            (strlen(path) == strlen(best) || strncmp(path, best, n_before) != 0))
            return NULL;
    }
    return best;
}

static const char *find_default(json_t *listing) {
    const char *found = NULL, *path;
    for (size_t i = 0; i < COUNT_OF(default_tags); i++)
        if ((found = find_tagged(listing, default_tags[i]))) return found;
    json_t *entry;
    json_object_foreach(listing, path, entry) {
        if (!can_run(path)) continue;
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
        if (!can_run(path)) continue;
        const char *name = last_part(path);
        if (!first) n_shared = strlen(first = name) - strlen(".gguf");
        while (n_shared > 0 &&
               (strncmp(name, first, n_shared) != 0 || !strchr("-.", first[n_shared - 1]) ||
                n_shared >= strlen(name) - strlen(".gguf")))
            n_shared--;
    }
    json_object_foreach(listing, path, entry) {
        if (!can_run(path)) continue;
        const char *tag = last_part(path) + n_shared;
        buf_printf(out, "%s%.*s", out->n_bytes ? ", " : "", (int)(strlen(tag) - strlen(".gguf")),
                   tag);
    }
}

static bool explain_no_choice(json_t *listing, const char *tag, struct pawl_error *err) {
    struct buf tags = {0};
    list_tags(&tags, listing);
    const char *path, *part = NULL;
    json_t *entry;
    json_object_foreach(listing, path, entry) {
        if (!part && is_gguf_model(path) && is_split(path) &&
            (tag ? strcmp(path, tag) == 0 || find_tag(last_part(path), tag) : !tags.n_bytes))
            part = path;
    }
    if (part)
        error_set(err, PAWL_BAD_MODEL,
                  "%s is part of a split GGUF file, which pawl does not read; "
                  "fetch the parts, and join them with llama-gguf-split --merge",
                  part);
    else if (tags.n_bytes && tag)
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
    const char *path = !tag                                             ? find_default(listing)
                       : text_ends_with(tag, ".gguf") && !is_split(tag) ? tag
                                                                        : find_tagged(listing, tag);
    return (path && listing_file(out, listing, path)) || explain_no_choice(listing, tag, err);
}
