/* fuzz.h: harnesses, each of which gives any bytes to a parser and aborts if that misbehaves.
 *
 * libFuzzer runs them through tests/fuzz/engine, and the ordinary tests through drivers/fuzzed.
 * They run in the repository's root. Threads: one. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "base/json.h"
#include "loader/tokenizer/tokenizer.h"

/* No NUL follows the bytes. */
struct bytes {
    const char *data;
    size_t n;
};

static inline struct bytes fuzz_bytes(const char *text) {
    return (struct bytes){text, strlen(text)};
}
static inline struct bytes fuzz_bytes_of(const struct buf *b) {
    return (struct bytes){buf_text(b), b->n_bytes};
}

typedef void fuzz_fn(struct bytes input);
fuzz_fn fuzz_cache, fuzz_gguf, fuzz_http, fuzz_jinja, fuzz_others, fuzz_requests, fuzz_safetensors,
    fuzz_schema, fuzz_tokenizer, fuzz_tool_calls, fuzz_traces;

/* Aborts if no harness has this name. */
fuzz_fn *fuzz_find(const char *name);

/* ---- Checks ---- */

_Noreturn void fuzz_fail(const char *file, int line, const char *promise);
#define REQUIRE(promise) ((promise) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #promise))

/* A failure must have left a message. Moves it to fuzz_last_failure. */
extern struct pawl_error fuzz_last_failure;
void fuzz_check_failure(struct pawl_error *err);

static inline bool fuzz_succeeded(bool ok, struct pawl_error *err) {
    if (!ok) fuzz_check_failure(err);
    return ok;
}

/* ---- Taking an input apart. Past its end, all is empty or 0. ---- */

#define FUZZ_SEPARATOR "\n%%%\n"

/* Each takes from the front of `rest`: up to the next separator, up to a line's end, one byte. */
struct bytes fuzz_section(struct bytes *rest);
struct bytes fuzz_line(struct bytes *rest);
unsigned fuzz_byte(struct bytes *rest);

/* Takes piece number `index` of a text that arrives in pieces, most of them short. */
struct bytes fuzz_piece(struct bytes *rest, uint64_t index);

/* A copy with a NUL after it, which the caller frees. */
char *fuzz_string(struct bytes text);

/* The caller's; NULL if the text is not JSON. */
json_t *fuzz_json(struct bytes text);

bool fuzz_same_text(const struct buf *a, const struct buf *b);

/* ---- Files, in a folder under TMPDIR that goes at exit ---- */

/* Empties the folder, and returns its path. */
const char *fuzz_fresh_folder(void);

/* Writes the contents and then zeros, which take no room. Returns the path, which lasts until the
 * next call. A name that is not a plain file's is replaced by one that is. */
const char *fuzz_write(struct bytes name, struct bytes contents, size_t n_zeros);

/* The same for the only file of a fresh folder. */
const char *fuzz_only_file(struct bytes contents);

/* ---- The trained model ---- */

#define FUZZ_MODEL "tests/data/models/trained"

const struct tokenizer *fuzz_model_tokenizer(void);

#endif
