/* reading.h: gives a reader a reply in many splits, and compares the parts that come of it.
 *
 * In the texts, a single quote stands for a double one, so that JSON is readable; a backquote
 * stands for a single quote. There are two tools: g, and f with parameters of many types. */
#ifndef TESTS_SUPPORT_READING_H
#define TESTS_SUPPORT_READING_H

#include "runtime/chat/reader.h"

/* For a test to change. At first the format is XML, and there is no stop string. */
extern struct reader_options reading_options;
extern const char *stop_string;

void reading_set_up(void);
void reading_tear_down(void);

struct buf requoted(const char *text);

/* The joined parts, each after a mark: "[R]why[A]because[C]f[=]{}", then how the reply ended. */
struct reading {
    struct reader reader;
    struct arena arena;
    struct buf shown;
    enum pawl_part_kind kind;
};

void open_reading(struct reading *r);
void close_reading(struct reading *r);
void give(struct reading *r, const char *bytes, size_t n_bytes);

/* After the first piece come pieces of `size`; or, if that is negative, of random sizes. */
const char *read_all(struct reading *r, const struct buf *reply, size_t first, int size);

/* In every split in two, in pieces of every small size, and in random pieces. */
void expect(const char *reply, const char *parts);
void expect_text(const char *reply);

/* What has been sent once these bytes have come, with more to follow. */
void expect_so_far(const char *reply, const char *parts);

/* Makes the reply jump about at random. Checks that it then reads the same in any pieces, and that
 * its complete calls have objects. Returns their number. */
int read_damaged(const char *reply, uint64_t seed);

#endif
