/* The disk tier's files: whose they are, and what happens when they are not as they were left. */
#include "base/file.h"
#include "base/util.h"
#include "tests/runtime/cache/shelf.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static struct shelf s;
static struct text t;
static int n; /* positions of `t` that are stored: three pages and a snapshot */

static void start(void) {
    scratch_create();
    cr_assert(freopen(scratch_path("log"), "a", stderr));
    t = text_of(1);
}

TestSuite(tiers_folder, .init = start, .fini = scratch_destroy);

static int count_in_log(const char *words) {
    fflush(stderr);
    struct buf log = {0};
    struct pawl_error err;
    cr_assert(file_read(&log, scratch_path("log"), &err));
    int count = 0;
    for (const char *at = buf_text(&log); (at = strstr(at, words)); at++) count++;
    buf_free(&log);
    return count;
}

static void open_and_store(struct pawl_options engine) {
    shelf_open(&s, (struct shelf_options){.n_disk = 200, .engine = engine});
    n = 3 * s.page_tokens + 5;
    shelf_store(&s, &t, n);
}

static const char *only_file(const char *pattern) {
    const struct shelf_files *files = shelf_files(pattern);
    cr_assert_eq(files->n_files, 1, "%s", pattern);
    return scratch_path(files->paths[0] + strlen(scratch_path("")) + 1);
}

static const char *page_file(int page) {
    char pattern[32];
    snprintf(pattern, sizeof pattern, "*-%07x.page", (unsigned)((page + 1) * s.page_tokens));
    return only_file(pattern);
}

static void flip_bit(const char *path, off_t offset) {
    const int fd = open(path, O_RDWR);
    uint8_t byte = 0;
    if (offset < 0) offset += lseek(fd, 0, SEEK_END);
    cr_assert_eq(pread(fd, &byte, 1, offset), 1);
    byte ^= 1;
    cr_assert_eq(pwrite(fd, &byte, 1, offset), 1);
    close(fd);
}

/* The load fails, the text is then a miss, and storing it again mends that. */
static void expect_ignored(const char *why) {
    const int n_before = count_in_log(why);
    cr_expect_not(shelf_load(&s, &t, n, 0));
    shelf_settle(&s);
    cr_expect_eq(count_in_log(why), n_before + 1, "%s", why);
    cr_expect_eq(shelf_match(&s, &t, n, 0).n_restorable, 0);
    shelf_store(&s, &t, n);
    cr_expect(shelf_load(&s, &t, n, 0));
    shelf_restart(&s); /* for a new allowance of warnings */
}

Test(tiers_folder, a_damaged_file_is_a_warning_and_a_miss) {
    open_and_store((struct pawl_options){0});

    for (off_t offset = 0; offset < 48; offset += 4) {
        flip_bit(page_file(1), offset);
        expect_ignored(offset < 40 ? "not what its name says" : "checksum is wrong");
    }
    flip_bit(only_file("*.state"), -1);
    expect_ignored("checksum is wrong");
    const off_t lengths[] = {0, 20, 100, 1 << 20};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        cr_assert_eq(truncate(page_file(2), lengths[i]), 0);
        expect_ignored("wrong length");
    }
    const char *second = page_file(1);
    cr_assert(unlink(second) == 0 && link(page_file(0), second) == 0);
    expect_ignored("not what its name says");
    shelf_close(&s);
}

Test(tiers_folder, links_and_pipes_are_not_read) {
    open_and_store((struct pawl_options){0});
    const char *path = page_file(1), *moved = scratch_path("moved");

    cr_assert(rename(path, moved) == 0 && symlink(moved, path) == 0);
    expect_ignored("symbolic link");
    cr_expect(file_exists(moved));
    cr_assert(unlink(path) == 0 && mkfifo(path, 0600) == 0);
    expect_ignored("not a regular file");

    cr_assert(unlink(path) == 0 && symlink(moved, path) == 0);
    shelf_restart(&s);
    cr_expect_eq(shelf_match(&s, &t, n, 0).n_matched, s.page_tokens);
    cr_expect_eq(count_in_log("not a regular file"), 2);
    shelf_close(&s);
}

Test(tiers_folder, another_user_s_file_is_not_read) {
    if (geteuid() != 0) cr_skip_test("only root can give a file away");
    open_and_store((struct pawl_options){0});
    cr_assert_eq(chown(page_file(1), 12345, 12345), 0);
    expect_ignored("another user");
    shelf_close(&s);
}

Test(tiers_folder, warnings_do_not_flood_the_log) {
    open_and_store((struct pawl_options){0});
    for (int i = 0; i < 20; i++) {
        flip_bit(page_file(0), -1);
        cr_assert_not(shelf_load(&s, &t, n, 0));
        shelf_store(&s, &t, n);
    }
    cr_expect_eq(count_in_log("ignoring"), 5);
    shelf_close(&s);
}

Test(tiers_folder, a_half_written_file_goes_unless_its_writer_is_alive) {
    open_and_store((struct pawl_options){0});
    shelf_close(&s); /* or its thread could come upon the files before they are ready */
    const char *dead = scratch_write_text("cache/pawl-0123456789abcdef.tmp", "half");
    const char *live = scratch_write_text("cache/pawl-fedcba9876543210.tmp", "half");
    const int fd = open(live, O_WRONLY);
    cr_assert_eq(flock(fd, LOCK_EX), 0);

    shelf_open(&s, (struct shelf_options){.n_disk = 200});

    cr_expect(!file_exists(dead) && file_exists(live));
    cr_expect_eq(count_in_log("half-written"), 1);
    close(fd);
    shelf_close(&s);
}

Test(tiers_folder, files_are_private) {
    umask(0);
    open_and_store((struct pawl_options){0});
    struct stat st;
    cr_expect(stat(scratch_path("cache"), &st) == 0 && (st.st_mode & 0777) == 0700);
    const struct shelf_files *files = shelf_files("*");
    cr_expect_eq(files->n_files, 4);
    for (int i = 0; i < files->n_files; i++)
        cr_expect(stat(files->paths[i], &st) == 0 && (st.st_mode & 0777) == 0600);
    shelf_close(&s);
}

static bool is_found_with(struct pawl_options engine) {
    shelf_open(&s, (struct shelf_options){.n_disk = 200, .engine = engine});
    const bool is_found = shelf_match(&s, &t, n, 0).n_matched > 0;
    shelf_close(&s);
    return is_found;
}

static const char *copy_model(const char *name, const char *from) {
    struct buf bytes = {0};
    struct pawl_error err;
    cr_assert(file_read(&bytes, from, &err));
    const char *path = scratch_write(name, bytes.data, bytes.n_bytes);
    buf_free(&bytes);
    return path;
}

Test(tiers_folder, other_weights_and_settings_miss_in_silence) {
    const char *model = copy_model("model.gguf", TINY("qwen3_5.gguf"));
    open_and_store((struct pawl_options){.model = TINY("qwen3_5.gguf")});
    shelf_close(&s);

    cr_expect(is_found_with((struct pawl_options){.model = model, .chunk = 7, .draft = "suffix"}));
    cr_expect_not(is_found_with((struct pawl_options){.model = model, .quant = "q8_0"}));
    cr_expect_not(is_found_with((struct pawl_options){.model = model, .device = "reference"}));
    cr_expect_not(is_found_with((struct pawl_options){.model = model, .fast_prefill = true}));
    cr_expect_not(is_found_with((struct pawl_options){.model = model, .draft = model}));
    flip_bit(model, -1000);
    cr_expect_not(is_found_with((struct pawl_options){.model = model}));
    cr_expect_eq(count_in_log("cache"), 0);
}

Test(tiers_folder, other_weights_in_the_drafter_miss) {
    const struct pawl_options options = {.model = TINY("llama.gguf"),
                                         .draft = copy_model("draft.gguf", TINY("llama.gguf"))};
    open_and_store(options);
    shelf_close(&s);

    cr_expect(is_found_with(options));
    flip_bit(options.draft, -1000);
    cr_expect_not(is_found_with(options));
}

Test(tiers_folder, another_model_s_files_age_out_and_the_user_s_stay) {
    open_and_store((struct pawl_options){0});
    shelf_close(&s);
    const char *names[] = {"cache/notes.txt", "cache/pawl-notes.tmp", "cache/pawl-1-2-3.page"};
    for (size_t i = 0; i < COUNT_OF(names); i++) scratch_write_text(names[i], "");

    shelf_open(&s, (struct shelf_options){.n_disk = 20, .engine.model = TINY("llama")});
    shelf_store(&s, &t, 20 * s.page_tokens);

    cr_expect_eq(shelf_files("*")->n_files, 20 + (int)COUNT_OF(names));
    cr_expect(shelf_load(&s, &t, 20 * s.page_tokens, 0));
    for (size_t i = 0; i < COUNT_OF(names); i++) cr_expect(file_exists(scratch_path(names[i])));
    shelf_close(&s);
}

static void await_match(struct shelf *shelf, const struct text *text, int n_positions) {
    for (int i = 0; shelf_match(shelf, text, SHELF_CONTEXT, 0).n_restorable != n_positions; i++) {
        cr_assert_lt(i, 6000, "the other's change was never seen");
        usleep(10000);
    }
}

Test(tiers_folder, two_servers_share_their_files_and_the_limit) {
    static struct shelf other;
    const struct shelf_options options = {.n_disk = 10, .engine.model = TINY("llama")};
    shelf_open(&s, options);
    shelf_open(&other, options);
    const struct text second = text_of(2);
    const int page = s.page_tokens;

    shelf_store(&s, &t, 8 * page);
    await_match(&other, &t, 8 * page);
    cr_expect(shelf_load(&other, &t, 8 * page, 0));
    shelf_store(&other, &second, 7 * page);

    cr_expect_eq(shelf_files("*")->n_files, 10);
    await_match(&s, &t, 3 * page);
    shelf_close(&other);
    shelf_close(&s);
}

Test(tiers_folder, a_full_disk_stops_only_the_writing) {
    open_and_store((struct pawl_options){0});
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){s.setup.pool.block_bytes / 2, before.rlim_max});

    for (uint64_t seed = 2; seed < 5; seed++) {
        const struct text more = text_of(seed);
        shelf_store(&s, &more, n);
        cr_expect_eq(shelf_match(&s, &more, n, 0).n_matched, 0);
    }

    setrlimit(RLIMIT_FSIZE, &before);
    cr_expect_eq(count_in_log("writing no more"), 1);
    cr_expect_eq(shelf_files("*")->n_files, 4, "nothing half-written is left");
    cr_expect(shelf_load(&s, &t, n, 0));
    shelf_close(&s);
}

Test(tiers_folder, memory_goes_on_when_the_folder_has_gone) {
    shelf_open(&s, (struct shelf_options){.n_host = 200, .n_disk = 200});
    cr_assert_eq(rmdir(scratch_path("cache")), 0);
    n = 3 * s.page_tokens;

    shelf_store(&s, &t, n);

    cr_expect(shelf_load(&s, &t, n, 0));
    shelf_close(&s);
    cr_expect_eq(count_in_log("it has been removed"), 1);
}

Test(tiers_folder, a_folder_that_cannot_be_used_is_an_error) {
    shelf_open(&s, (struct shelf_options){0});
    scratch_write_text("file", "");
    const char *paths[] = {scratch_path("file"), scratch_path("file/below")};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct setup setup = s.setup;
        setup.cache_dir = (char *)paths[i];
        struct tiers *tiers;
        struct pawl_error err;
        cr_assert_not(tiers_create(&tiers, &setup, (struct tiers_wake){0}, &err));
        cr_expect(strstr(err.message, paths[i]) && strstr(err.message, "Not a directory"));
    }
    shelf_close(&s);
}
