/* An input is all that a client sends on one connection. */
#include "server/api/auth.h"
#include "server/api/cors.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_HEAD_BYTES = 1024, MAX_BODY_BYTES = 512 };

static void describe(struct buf *out, const struct http_parser *p) {
    static struct auth auth;
    struct pawl_error err;
    REQUIRE(auth.n_keys || auth_add_lines(&auth, "one\ntwo\n", &err));

    const struct http_request *r = &p->request;
    REQUIRE(r->body.n_bytes <= MAX_BODY_BYTES && r->head.n_bytes <= MAX_HEAD_BYTES);
    buf_printf(out, "%d %d %s\n", p->state, p->status, p->problem);
    if (p->state == HTTP_PARSER_FAILED) REQUIRE(p->status >= 400 && p->problem[0]);
    if (p->state != HTTP_PARSER_DONE) return;

    REQUIRE(r->has_body || !r->body.n_bytes);
    REQUIRE(!auth_check(&auth, r) == (auth_key_number(&auth, r) > 0));
    buf_printf(out, "%s %s %d%d%d%d\n", r->method, r->path, r->is_1_0, r->keep_alive,
               r->expects_continue, cors_is_preflight(r));
    for (const struct http_header *h = r->headers; h < r->headers + r->n_headers; h++) {
        REQUIRE(h->name[0] && !strpbrk(h->value, "\r\n"));
        buf_printf(out, "%s: %s\n", h->name, h->value);
    }
    buf_add(out, r->body.data, r->body.n_bytes);
}

static struct buf read_requests(struct bytes rest, bool in_pieces) {
    struct buf seen = {0};
    struct http_parser p = {.max_head_bytes = MAX_HEAD_BYTES, .max_body_bytes = MAX_BODY_BYTES};
    for (uint64_t i = 0; rest.n && p.state != HTTP_PARSER_FAILED; i++) {
        struct bytes ahead = rest;
        const struct bytes piece = in_pieces ? fuzz_piece(&ahead, i) : rest;
        const size_t n_taken = http_parser_feed(&p, piece.data, piece.n);
        REQUIRE(n_taken > 0 && (n_taken == piece.n || p.state >= HTTP_PARSER_DONE));
        rest = (struct bytes){rest.data + n_taken, rest.n - n_taken};
        if (p.state != HTTP_PARSER_DONE) continue;
        describe(&seen, &p);
        http_parser_reset(&p);
    }
    describe(&seen, &p);
    buf_printf(&seen, "%zu left", rest.n);
    http_parser_reset(&p);
    return seen;
}

void fuzz_http(struct bytes input) {
    struct buf whole = read_requests(input, false), in_pieces = read_requests(input, true);
    REQUIRE(fuzz_same_text(&whole, &in_pieces));
    buf_free(&whole);
    buf_free(&in_pieces);
}
