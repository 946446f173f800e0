/* The variables have the meanings and the order of precedence that huggingface_hub gives them. */
#include "loader/hub/hub.h"

#include "base/file.h"
#include "base/text.h"
#include "base/util.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

struct variables {
    char *(*lookup)(const char *name);
    struct arena *memory;
    struct pawl_error *err;
    bool failed;
};

/* The first of two variables that is set and not empty, or NULL. `other` may be NULL. */
static const char *get(const struct variables *v, const char *name, const char *other) {
    const char *value = v->lookup(name);
    if ((!value || !*value) && other) value = v->lookup(other);
    return value && *value ? value : NULL;
}

/* NULL if `start` is. */
static const char *join(struct variables *v, const char *start, const char *rest) {
    if (!start) return NULL;
    const char *joined = arena_printf(v->memory, v->err, "%s%s", start, rest);
    v->failed |= !joined;
    return joined;
}

/* The path in a variable, with ~ expanded; otherwise `rest` under `folder`. */
static const char *get_path(struct variables *v, const char *name, const char *other,
                            const char *folder, const char *rest) {
    const char *value = get(v, name, other), *home = get(v, "HOME", NULL);
    if (!value) return join(v, folder, rest);
    const bool in_home = home && (strcmp(value, "~") == 0 || text_starts_with(value, "~/"));
    return in_home ? join(v, home, value + 1) : join(v, value, "");
}

static const char *trimmed(struct variables *v, const char *text) {
    while (isspace((unsigned char)*text)) text++;
    size_t n_bytes = strlen(text);
    while (n_bytes > 0 && isspace((unsigned char)text[n_bytes - 1])) n_bytes--;
    const char *copy = arena_copy(v->memory, text, n_bytes, v->err);
    v->failed |= !copy;
    return n_bytes ? copy : NULL;
}

/* A token file that cannot be read is no token: most models need none. */
static const char *get_token(struct variables *v, const char *hf_home) {
    const char *token = get(v, "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (token) return trimmed(v, token);
    const char *path = get_path(v, "HF_TOKEN_PATH", NULL, hf_home, "/token");
    struct buf text = {0};
    struct pawl_error ignored;
    if (path && file_read(&text, path, &ignored)) token = trimmed(v, buf_text(&text));
    buf_free(&text);
    return token;
}

static bool is_true(const char *value) {
    static const char *const words[] = {"1", "true", "yes", "on"};
    for (size_t i = 0; value && i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0) return true;
    return false;
}

bool hub_options_from_variables(struct hub_options *out, char *(*lookup)(const char *name),
                                struct arena *memory, struct pawl_error *err) {
    enum { DAY_S = 24 * 60 * 60 };
    struct variables v = {lookup, memory, err, false};
    const char *caches = get_path(&v, "XDG_CACHE_HOME", NULL, get(&v, "HOME", NULL), "/.cache");
    const char *hf_home = get_path(&v, "HF_HOME", NULL, caches, "/huggingface");
    const char *timeout = get(&v, "HF_HUB_DOWNLOAD_TIMEOUT", NULL);
    const long timeout_s = timeout ? strtol(timeout, NULL, 10) : 0;

    *out = (struct hub_options){0};
    out->cache_folder = get_path(&v, "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", hf_home, "/hub");
    out->endpoint = join(&v, get(&v, "HF_ENDPOINT", NULL), "");
    out->token = get_token(&v, hf_home);
    out->ca_file = join(&v, get(&v, "CURL_CA_BUNDLE", "SSL_CERT_FILE"), "");
    out->stall_timeout_s = timeout_s < 0 ? 0 : timeout_s > DAY_S ? DAY_S : (int)timeout_s;
    out->offline = is_true(get(&v, "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
    return !v.failed;
}
