#include "tests/support/checkpoints.h"

#include "base/util.h"
#include "tests/support/scratch.h"

#include <criterion/criterion.h>
#include <string.h>

struct checkpoint *must_open(const char *path) {
    struct pawl_error err;
    struct checkpoint *c = checkpoint_open(path, &err);
    cr_assert_not_null(c, "%s", err.message);
    return c;
}

struct tokenizer *must_open_tokenizer(const char *path) {
    struct pawl_error err;
    struct checkpoint *c = must_open(path);
    struct tokenizer *t = tokenizer_create(c, &err);
    checkpoint_close(c);
    cr_assert_not_null(t, "%s", err.message);
    return t;
}

static void expect_bad_model(const struct pawl_error *err, const char *path) {
    cr_expect_eq(err->status, PAWL_BAD_MODEL, "%s", err->message);
    cr_expect(strstr(err->message, path), "the file is not named in: %s", err->message);
}

void expect_refusal(const char *path, const char *words) {
    struct pawl_error err;
    cr_assert_null(checkpoint_open(path, &err), "it opened, rather than say \"%s\"", words);
    expect_bad_model(&err, path);
    cr_expect(strstr(err.message, words), "\"%s\" is not in: %s", words, err.message);
}

void expect_every_cut_refused(const char *name, const struct buf *contents) {
    for (size_t n = 0; n < contents->n_bytes; n++)
        expect_refusal(scratch_write(name, contents->data, n), "download");
}

static void expect_within(const struct checkpoint_tensor *t, const struct buf *contents) {
    cr_assert_leq(t->n_bytes, contents->n_bytes);
    cr_expect(memmem(contents->data, contents->n_bytes, t->data, t->n_bytes));
}

void expect_every_change_survived(const char *name, struct buf *contents, size_t n_bytes) {
    static const uint8_t flips[] = {0x01, 0x08, 0x20, 0x80, 0xff};
    uint8_t *bytes = (uint8_t *)contents->data;
    for (size_t at = 0; at < n_bytes; at++) {
        for (size_t i = 0; i < COUNT_OF(flips); i++) {
            bytes[at] ^= flips[i];
            struct pawl_error err;
            const char *path = scratch_write(name, bytes, contents->n_bytes);
            struct checkpoint *c = checkpoint_open(path, &err);
            if (!c) expect_bad_model(&err, path);
            for (size_t t = 0; c && t < c->n_tensors; t++) expect_within(&c->tensors[t], contents);
            checkpoint_close(c);
            bytes[at] ^= flips[i];
        }
    }
}
