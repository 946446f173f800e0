/* What other servers send. */
#include "base/text.h"
#include "base/utf8.h"
#include "bench/serve/answer.h"
#include "loader/hub/api.h"
#include "loader/hub/listing.h"
#include "tests/fuzz/others.h"

/* ---- A stream of events, for `bench serve` ---- */

static struct answer read_events(struct bytes rest, bool in_pieces) {
    struct answer a = {.keeps_text = true};
    for (uint64_t i = 0; rest.n; i++) {
        const struct bytes piece = in_pieces ? fuzz_piece(&rest, i) : fuzz_section(&rest);
        if (!answer_read(&a, piece.data, piece.n, 1)) break;
    }
    struct pawl_error err;
    REQUIRE(answer_end(&a, &(struct failure){0}, 2, &err));
    REQUIRE(utf8_valid(a.failure.message, strlen(a.failure.message)));
    return a;
}

void fuzz_events(struct bytes input) {
    const struct bytes stream = fuzz_section(&input);
    struct answer a = read_events(stream, false), b = read_events(stream, true);
    REQUIRE(fuzz_same_text(&a.content, &b.content) && fuzz_same_text(&a.reasoning, &b.reasoning));
    REQUIRE(a.n_chunks == b.n_chunks && a.n_reply_tokens == b.n_reply_tokens);
    REQUIRE(strcmp(a.failure.cause, b.failure.cause) == 0);
    answer_free(&a);
    answer_free(&b);
}

/* ---- The hub's answers: sections for a tag, the model, and each page of its listing ---- */

static struct bytes unsent;

/* The linker puts these in the place of the hub's client, so that no socket is opened. */
__typeof__(client_endpoint) __wrap_client_endpoint;
__typeof__(client_get) __wrap_client_get;

const char *__wrap_client_endpoint(const struct client *c) {
    (void)c;
    return "hub";
}

bool __wrap_client_get(struct client *c, const struct client_request *r, struct pawl_error *err) {
    (void)c;
    const struct bytes page = fuzz_section(&unsent);
    if (unsent.n) buf_add_string(r->next_page, "next");
    return r->receive(r->user, 0, page.data, page.n, err);
}

static void check_file(const struct listed_file *f) {
    REQUIRE(f->path[0] && f->path[0] != '/' && strcmp(f->path, "..") != 0);
    REQUIRE(!text_starts_with(f->path, "../") && !strstr(f->path, "/../"));
    REQUIRE(!text_ends_with(f->path, "/..") && !(f->blob && strpbrk(f->blob, "/.")));
    struct buf url = {0};
    api_file_url(&url, NULL, "a/b", "c", f->path);
    REQUIRE(!strpbrk(buf_text(&url), " \r\n?#"));
    buf_free(&url);
}

void fuzz_hub(struct bytes input) {
    char *tag = fuzz_string(fuzz_section(&input));
    struct arena memory = {0};
    struct pawl_error err = {0};
    unsent = input;
    const char *commit = api_newest_commit(NULL, "a/b", &memory, &err);
    json_t *listing = commit ? api_listing(NULL, "a/b", commit, &err) : NULL, *entry;
    if (fuzz_succeeded(listing, &err)) {
        struct listed_file file;
        const char *path;
        json_object_foreach(listing, path, entry) {
            if (listing_file(&file, listing, path)) check_file(&file);
        }
        if (fuzz_succeeded(listing_choose(&file, listing, *tag ? tag : NULL, &err), &err))
            check_file(&file);
    }
    json_decref(listing);
    arena_free(&memory);
    mem_free(tag);
}
