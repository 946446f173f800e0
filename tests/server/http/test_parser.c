#include "server/http/parser.h"

#include "base/util.h"

#include <criterion/criterion.h>
#include <string.h>

#define POST "POST /p HTTP/1.1\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

enum { MAX_HEAD = 2000, MAX_BODY = 32 };

static struct http_parser parser = {.max_head_bytes = MAX_HEAD, .max_body_bytes = MAX_BODY};

static void reset(void) { http_parser_reset(&parser); }

TestSuite(http_parser, .fini = reset);

/* Returns how many bytes the parser took. */
static size_t parse_in_pieces(const char *text, size_t n_bytes, size_t piece_bytes) {
    reset();
    size_t n_taken = 0;
    for (size_t at = 0; at < n_bytes; at += piece_bytes)
        n_taken += http_parser_feed(&parser, text + at, min_size(piece_bytes, n_bytes - at));
    return n_taken;
}

static const struct http_request *parse(const char *text) {
    cr_assert_eq(parse_in_pieces(text, strlen(text), strlen(text)), strlen(text), "%s", text);
    cr_assert_eq(parser.state, HTTP_PARSER_DONE, "%s: %s", text, parser.problem);
    return &parser.request;
}

Test(http_parser, a_request_comes_apart_into_method_path_headers_and_body) {
    const struct http_request *r =
        parse(POST "Host:h\r\nX-Empty:\r\nX-Pad: \t a: b \t\r\ncontent-length: 4\r\n\r\n\r\n\x01z");

    cr_expect_str_eq(r->method, "POST");
    cr_expect_str_eq(r->path, "/p");
    cr_expect_str_eq(http_request_header(r, "HOST"), "h");
    cr_expect_str_eq(http_request_header(r, "x-empty"), "");
    cr_expect_str_eq(http_request_header(r, "X-Pad"), "a: b");
    cr_expect_null(http_request_header(r, "X"));
    cr_expect_str_eq(r->body.data, "\r\n\x01z");
}

Test(http_parser, the_path_is_decoded_and_loses_its_query_and_host) {
    cr_expect_str_eq(parse("GET /a%2Fb%3f%c3%A9?x=%zz HTTP/1.1\r\n\r\n")->path, "/a/b?é");
    cr_expect_str_eq(parse("GET http://[::1]:80/a?b/c HTTP/1.1\r\n\r\n")->path, "/a");
    cr_expect_str_eq(parse("GET HTTPS://h?b/c HTTP/1.1\r\n\r\n")->path, "/");
    cr_expect_str_eq(parse("OPTIONS * HTTP/1.1\r\n\r\n")->path, "*");
}

Test(http_parser, a_head_typed_by_hand_is_understood) {
    cr_expect_str_eq(http_request_header(parse("\r\n\nGET / HTTP/1.1\nA: b\n\n"), "a"), "b");
}

Test(http_parser, keep_alive_follows_the_version_and_the_connection_header) {
    cr_expect(parse("GET / HTTP/1.1\r\n\r\n")->keep_alive);
    cr_expect(parse("GET / HTTP/1.1\r\nConnection: closed\r\n\r\n")->keep_alive);
    cr_expect_not(parse("GET / HTTP/1.1\r\nConnection: TE, Close\r\n\r\n")->keep_alive);
    cr_expect_not(parse("GET / HTTP/1.0\r\n\r\n")->keep_alive);
    cr_expect(parse("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n")->keep_alive);
}

Test(http_parser, only_http_1_1_can_expect_continue) {
    cr_expect(parse(POST "Expect: 100-Continue\r\n\r\n")->expects_continue);
    cr_expect_not(parse("POST / HTTP/1.0\r\nExpect: 100-continue\r\n\r\n")->expects_continue);
}

static const char *const pipelined[] = {
    POST "Content-Length: 16\r\n\r\ncaf\xc3\xa9 0123456789GET /next",
    CHUNKED
    "4\r\ncaf\xc3\r\n2 ;note=\"x\"\r\n\xa9 \r\n0A\r\n0123456789\r\n0\r\nSum: 1\r\n\r\nGET /next",
};

Test(http_parser, the_body_is_whole_and_the_next_request_untouched_however_the_bytes_arrive) {
    for (size_t i = 0; i < COUNT_OF(pipelined); i++) {
        const size_t n_bytes = strlen(pipelined[i]);
        for (size_t piece_bytes = 1; piece_bytes <= n_bytes; piece_bytes++) {
            const size_t n_taken = parse_in_pieces(pipelined[i], n_bytes, piece_bytes);

            cr_assert_eq(parser.state, HTTP_PARSER_DONE);
            cr_assert_str_eq(parser.request.body.data, "café 0123456789");
            cr_assert_str_eq(pipelined[i] + n_taken, "GET /next");
        }
    }
}

Test(http_parser, a_malformed_request_gets_the_status_that_fits) {
    static const struct {
        int status;
        const char *text;
    } cases[] = {
        {400, "GET\r\n\r\n"},
        {400, "GET /\r\n\r\n"},
        {400, " / HTTP/1.1\r\n\r\n"},
        {400, "GET  HTTP/1.1\r\n\r\n"},
        {400, "GET /a b HTTP/1.1\r\n\r\n"},
        {400, "GET a HTTP/1.1\r\n\r\n"},
        {400, "GET /%00 HTTP/1.1\r\n\r\n"},
        {400, "GET /%4 HTTP/1.1\r\n\r\n"},
        {400, "PRI * HTTP/2.0\r\n\r\n"},
        {400, "\x16\x03\x01"},
        {400, POST "No-Colon\r\n\r\n"},
        {400, POST ": no name\r\n\r\n"},
        {400, POST "Content-Length : 1\r\n\r\n"},
        {400, POST "A: b\r\n folded: c\r\n\r\n"},
        {400, POST "A: b\rC: d\r\n\r\n"},
        {400, POST "Content-Length:\r\n\r\n"},
        {400, POST "Content-Length: -1\r\n\r\n"},
        {400, POST "Content-Length: +1\r\n\r\n"},
        {400, POST "Content-Length: 1, 1\r\n\r\n"},
        {400, POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\n"},
        {400, POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"},
        {400, POST "Transfer-Encoding: gzip, chunked\r\n\r\n"},
        {400, "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n"},
        {400, CHUNKED "\r\n"},
        {400, CHUNKED "0x1\r\n"},
        {400, CHUNKED "-1\r\n"},
        {400, CHUNKED "1\n"},
        {400, CHUNKED "1\r\nab\r\n"},
        {413, POST "Content-Length: 33\r\n\r\n"},
        {413, POST "Content-Length: 18446744073709551617\r\n\r\n"},
        {413, CHUNKED "1\r\na\r\n20\r\n"},
        {413, CHUNKED "1\r\na\r\n10000000000000001\r\n"},
        {415, POST "Content-Encoding: gzip\r\n\r\n"},
        {417, POST "Expect: more\r\n\r\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        parse_in_pieces(cases[i].text, strlen(cases[i].text), 7);

        cr_expect_eq(parser.state, HTTP_PARSER_FAILED, "%s", cases[i].text);
        cr_expect_eq(parser.status, cases[i].status, "%s: %s", cases[i].text, parser.problem);
    }
}

static int status_of_repeats(const char *start, const char *part, int n_repeats, const char *end) {
    struct buf text = {0};
    buf_add_string(&text, start);
    for (int i = 0; i < n_repeats; i++) buf_add_string(&text, part);
    buf_add_string(&text, end);
    parse_in_pieces(text.data, text.n_bytes, 100);
    buf_free(&text);
    return parser.state == HTTP_PARSER_DONE ? 200 : parser.status;
}

Test(http_parser, each_limit_admits_its_own_size_and_no_more) {
    const int n_spare = MAX_HEAD - (int)strlen(POST "A:\r\n\r\n");
    cr_expect_eq(status_of_repeats(POST "A:", "x", n_spare, "\r\n\r\n"), 200);
    cr_expect_eq(status_of_repeats(POST "A:", "x", n_spare + 1, "\r\n\r\n"), 431);
    cr_expect_eq(status_of_repeats(POST, "A:\r\n", HTTP_MAX_HEADERS, "\r\n"), 200);
    cr_expect_eq(status_of_repeats(POST, "A:\r\n", HTTP_MAX_HEADERS + 1, "\r\n"), 431);
    cr_expect_eq(status_of_repeats(CHUNKED, "1\r\nx\r\n", MAX_BODY, "0\r\n\r\n"), 200);
    cr_expect_eq(status_of_repeats(CHUNKED, "1\r\nx\r\n", MAX_BODY + 1, "0\r\n\r\n"), 413);
}

Test(http_parser, lines_that_carry_nothing_cannot_go_on_for_ever) {
    cr_expect_eq(status_of_repeats("", "\r\n", MAX_HEAD, ""), 431);
    cr_expect_eq(status_of_repeats(CHUNKED "1;", "x", MAX_HEAD, ""), 431);
    cr_expect_eq(status_of_repeats(CHUNKED "0\r\n", "A: b\r\n", MAX_HEAD, ""), 431);
}

static void describe(struct buf *out, const char *text, size_t n_bytes, size_t piece_bytes) {
    const size_t n_taken = parse_in_pieces(text, n_bytes, piece_bytes);
    buf_printf(out, "%zu %d %d %s ", n_taken, parser.state, parser.status, parser.problem);
    buf_add(out, parser.request.head.data, parser.request.head.n_bytes);
    buf_add(out, parser.request.body.data, parser.request.body.n_bytes);
}

Test(http_parser, damaged_requests_read_the_same_whole_and_byte_by_byte) {
    static const char damage[] = "\r\n :;%?/019aF\xff";
    for (uint64_t round = 0; round < 5000; round++) {
        struct buf text = {0}, whole = {0}, by_byte = {0};
        buf_add_string(&text, pipelined[round % COUNT_OF(pipelined)]);
        for (uint64_t i = 0; i <= round % 3; i++)
            text.data[random_at(round, i) % text.n_bytes] =
                damage[random_at(~round, i) % sizeof damage];

        describe(&whole, text.data, text.n_bytes, text.n_bytes);
        describe(&by_byte, text.data, text.n_bytes, 1);

        if (whole.n_bytes != by_byte.n_bytes ||
            memcmp(whole.data, by_byte.data, whole.n_bytes) != 0)
            cr_assert_fail("%s: '%s' against '%s'", text.data, whole.data, by_byte.data);
        buf_free(&text);
        buf_free(&whole);
        buf_free(&by_byte);
    }
}
