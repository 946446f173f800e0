/* An input is a cache folder. Each section is a file: its name on a line, a byte that says which
 * parts of its header to put right, and its contents. */
#include "base/checksum.h"
#include "base/file.h"
#include "base/util.h"
#include "runtime/cache/tiers/ledger.h"
#include "runtime/cache/tiers/names.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

/* As docs/cache-tiers.md lays a file out. */
enum { KEY_AT = 24, CHECKSUM_AT = 40, HEADER_BYTES = 48 };
enum { BLOCK_BYTES = 24, SNAPSHOT_BLOCKS = 3, LIMIT_BYTES = 6 * 4096 };
enum { MEND_KEY = 1, MEND_CHECKSUM = 2 };

static void write_file(struct bytes section) {
    const struct bytes name = fuzz_line(&section);
    const unsigned mend = fuzz_byte(&section);
    char *name_text = fuzz_string(name), *contents = fuzz_string(section);
    struct item_id id;
    if (name_parse(&id, name_text) && section.n >= HEADER_BYTES) {
        uint64_t sum = 0;
        for (size_t at = HEADER_BYTES; at + BLOCK_BYTES <= section.n; at += BLOCK_BYTES)
            sum = checksum(sum, contents + at, BLOCK_BYTES);
        if (mend & MEND_KEY) memcpy(contents + KEY_AT, &id.key, sizeof id.key);
        if (mend & MEND_CHECKSUM) memcpy(contents + CHECKSUM_AT, &sum, sizeof sum);
    }
    fuzz_write(name, (struct bytes){contents, section.n}, 0);
    mem_free(name_text);
    mem_free(contents);
}

/* A file is taken only if it is what pawl would write. Any other goes. */
static void read_item(struct ledger *l, struct item_id id) {
    char data[SNAPSHOT_BLOCKS][BLOCK_BYTES], path[PATH_MAX];
    struct item_block blocks[SNAPSHOT_BLOCKS];
    const struct item item = {
        .entry.id = id, .blocks = blocks, .n_blocks = id.is_snapshot ? SNAPSHOT_BLOCKS : 1};
    for (int i = 0; i < item.n_blocks; i++)
        blocks[i] = (struct item_block){.next = i + 1 < item.n_blocks ? &blocks[i + 1] : NULL,
                                        .data = data[i]};
    snprintf(path, sizeof path, "%s/%s", l->folder->path, name_of_item(&id).text);

    struct buf found = {0}, rewritten = {0};
    struct pawl_error err;
    REQUIRE(ledger_use(l, &id) && file_read(&found, path, &err));
    if (id.is_snapshot)
        REQUIRE(ledger_last_snapshot(l, id.parent, id.n_positions) == id.n_positions);
    if (ledger_read(l, &item)) {
        REQUIRE(folder_write(l->folder, &item, 0) == 0 && file_read(&rewritten, path, &err));
        REQUIRE(fuzz_same_text(&found, &rewritten));
    } else {
        REQUIRE(!ledger_has(l, &id) && !file_exists(path));
    }
    buf_free(&found);
    buf_free(&rewritten);
}

void fuzz_cache(struct bytes input) {
    const char *path = fuzz_fresh_folder();
    while (input.n) write_file(fuzz_section(&input));

    struct folder folder;
    struct ledger ledger;
    struct folder_listing listing = {0};
    struct pawl_error err;
    REQUIRE(folder_open(&folder, path, BLOCK_BYTES, &err));
    REQUIRE(ledger_init(&ledger, &folder, LIMIT_BYTES, &err) && folder_list(&folder, &listing));
    for (size_t i = 0; i < listing.n_files; i++) read_item(&ledger, listing.files[i].id);
    ledger_sync(&ledger);
    REQUIRE(ledger.n_bytes <= LIMIT_BYTES);

    mem_free(listing.files);
    ledger_free(&ledger);
    folder_close(&folder);
}
