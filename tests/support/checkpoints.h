/* checkpoints.h: what the tests of the file formats expect of checkpoint_open. */
#ifndef TESTS_SUPPORT_CHECKPOINTS_H
#define TESTS_SUPPORT_CHECKPOINTS_H

#include "loader/checkpoint.h"

struct checkpoint *must_open(const char *path);

/* PAWL_BAD_MODEL, with a message that has `words` and `path`. */
void expect_refusal(const char *path, const char *words);

/* Writes `contents` as the scratch file `name`: cut short at every length, which must be refused.
 */
void expect_every_cut_refused(const char *name, const struct buf *contents);

/* The same with each of the first n_bytes changed in turn. The file may still open, but then all of
 * its tensors must lie within it. */
void expect_every_change_survived(const char *name, struct buf *contents, size_t n_bytes);

#endif
