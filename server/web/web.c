#include "server/web/web.h"

#include "base/util.h"

#include <string.h>

#define JAVASCRIPT "text/javascript; charset=utf-8"

/* clang-format off */
#define FILES(X)                                                         \
    X(index,    "html", "/",                "text/html; charset=utf-8")  \
    X(style,    "css",  "/web/style.css",   "text/css; charset=utf-8")   \
    X(icon,     "svg",  "/web/icon.svg",    "image/svg+xml")             \
    X(chat,     "js",   "/web/chat.js",     JAVASCRIPT)                  \
    X(client,   "js",   "/web/client.js",   JAVASCRIPT)                  \
    X(markdown, "js",   "/web/markdown.js", JAVASCRIPT)                  \
    X(plots,    "js",   "/web/plots.js",    JAVASCRIPT)
/* clang-format on */

#define EMBED(name, suffix, path, type)                                                            \
    __asm__(".pushsection .rodata\nweb_" #name ":\n"                                               \
            ".incbin \"server/web/" #name "." suffix "\"\n.byte 0\n.popsection");                  \
    extern const char web_##name[] __attribute__((visibility("hidden")));
FILES(EMBED)

#define ROW(name, suffix, path, type) {path, type, web_##name},
static const struct web_file { const char *path, *type, *text; } files[] = {FILES(ROW)};

/* Nothing but this server's own files and routes, and no way for a string to become markup. */
static const char policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

static const struct web_file *find_file(const char *path) {
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (strcmp(path, files[i].path) == 0) return &files[i];
    return NULL;
}

bool web_has_file(const char *path) { return find_file(path) != NULL; }

void web_reply(struct http_exchange *x) {
    const struct web_file *file = find_file(http_exchange_request(x)->path);
    http_add_header(x, "Content-Security-Policy", policy);
    http_add_header(x, "X-Content-Type-Options", "nosniff");
    http_add_header(x, "Cache-Control", "no-cache"); /* the next build may be on the same port */
    struct buf body = {0};
    buf_add_string(&body, file->text);
    http_reply(x, 200, file->type, &body);
    buf_free(&body);
}
