#include "tests/fuzz/fuzz.h"

#include "base/utf8.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>

fuzz_fn *fuzz_find(const char *name) {
    static const struct {
        const char *name;
        fuzz_fn *run;
    } harnesses[] = {
        {"cache", fuzz_cache},
        {"gguf", fuzz_gguf},
        {"http", fuzz_http},
        {"jinja", fuzz_jinja},
        {"others", fuzz_others},
        {"requests", fuzz_requests},
        {"safetensors", fuzz_safetensors},
        {"schema", fuzz_schema},
        {"tokenizer", fuzz_tokenizer},
        {"tool_calls", fuzz_tool_calls},
        {"traces", fuzz_traces},
    };
    for (size_t i = 0; i < COUNT_OF(harnesses); i++)
        if (strcmp(harnesses[i].name, name) == 0) return harnesses[i].run;
    fuzz_fail(__FILE__, __LINE__, "a harness has this name");
}

/* On stdout, since libFuzzer closes stderr to keep the warnings out. */
void fuzz_fail(const char *file, int line, const char *promise) {
    printf("%s:%d: this does not hold: %s\n", file, line, promise);
    fflush(stdout);
    abort();
}

struct pawl_error fuzz_last_failure;

void fuzz_check_failure(struct pawl_error *err) {
    REQUIRE(err->status != PAWL_OK && err->message[0]);
    REQUIRE(utf8_valid(err->message, strlen(err->message)) && !strchr(err->message, '\n'));
    fuzz_last_failure = *err;
    err->status = PAWL_OK;
}

static struct bytes take(struct bytes *rest, size_t n_taken, size_t n_dropped) {
    const struct bytes taken = {rest->data, n_taken};
    *rest = (struct bytes){rest->data + n_taken + n_dropped, rest->n - n_taken - n_dropped};
    return taken;
}

static struct bytes take_until(struct bytes *rest, const char *end) {
    const char *found = memmem(rest->data, rest->n, end, strlen(end));
    return found ? take(rest, (size_t)(found - rest->data), strlen(end)) : take(rest, rest->n, 0);
}

struct bytes fuzz_section(struct bytes *rest) {
    return take_until(rest, FUZZ_SEPARATOR);
}
struct bytes fuzz_line(struct bytes *rest) {
    return take_until(rest, "\n");
}
unsigned fuzz_byte(struct bytes *rest) { return rest->n ? (uint8_t)*take(rest, 1, 0).data : 0; }

struct bytes fuzz_piece(struct bytes *rest, uint64_t index) {
    const uint64_t random = random_at(rest->n, index);
    return take(rest, min_size(rest->n, 1 + (random >> 8) % (random % 4 ? 3 : 40)), 0);
}

char *fuzz_string(struct bytes text) {
    struct pawl_error err;
    char *copy = mem_copy(text.data, text.n, &err);
    REQUIRE(copy);
    return copy;
}

json_t *fuzz_json(struct bytes text) {
    struct pawl_error err = {0};
    json_t *value = json_parse(text.data, text.n, &err);
    fuzz_succeeded(value, &err);
    return value;
}

bool fuzz_same_text(const struct buf *a, const struct buf *b) {
    return a->n_bytes == b->n_bytes && memcmp(buf_text(a), buf_text(b), a->n_bytes) == 0;
}

const struct tokenizer *fuzz_model_tokenizer(void) {
    static struct tokenizer *tokenizer;
    if (!tokenizer) {
        struct pawl_error err;
        struct checkpoint *c = checkpoint_open(FUZZ_MODEL, &err);
        REQUIRE(c && (tokenizer = tokenizer_create(c, &err)));
        checkpoint_close(c);
    }
    return tokenizer;
}
