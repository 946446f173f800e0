/* checkpoints.h: opening a model's files in a test, and what is expected when they are damaged. */
#ifndef TESTS_SUPPORT_CHECKPOINTS_H
#define TESTS_SUPPORT_CHECKPOINTS_H

#include "loader/checkpoint.h"
#include "loader/tokenizer/tokenizer.h"

struct checkpoint *must_open(const char *path);
struct tokenizer *must_open_tokenizer(const char *path);

/* PAWL_BAD_MODEL, with a message that has `words` and `path`. */
void expect_refusal(const char *path, const char *words);

/* Writes `contents` as the scratch file `name`: cut at every length, which must be refused. */
void expect_every_cut_refused(const char *name, const struct buf *contents);

/* The same with each of the first n_bytes changed in turn. The file may still open, but then all of
 * its tensors must lie within it. */
void expect_every_change_survived(const char *name, struct buf *contents, size_t n_bytes);

#endif
