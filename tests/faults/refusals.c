/* refusals.c: stands between a program and the system, and refuses calls when it is told to.
 *
 * The linker sends pawl's calls of each function in a WRAP line here. A test steers through the
 * file that PAWL_REFUSALS names, which both map: see tests/support/refusing.py. Then jansson and
 * PCRE2 are given these allocators too, and the GPU simulator asks before each of its calls.
 * Without such a file the program steers itself, through refusals.h. */
#define PCRE2_CODE_UNIT_WIDTH 8

#include "tests/faults/refusals.h"

#include "base/util.h"
#include "tests/support/wrap.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <jansson.h>
#include <pcre2.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum resource { NOTHING, MEMORY, DESCRIPTORS, DISK, GPU };
enum { MAX_FRAMES = 96, N_OWN_FRAMES = 2, N_SLOTS = 1 << 16 };

struct board {
    /* The test's. With n_frames 0 every call is new; else one whose innermost so many frames have
     * not been refused before. The first new call after n_skipped is refused. */
    _Atomic int64_t resource, n_frames, n_skipped;
    _Atomic int64_t is_lasting; /* then every call after that one is too */

    _Atomic int64_t n_calls, refused_call;               /* counted from 1 */
    _Atomic int64_t n_blocks, n_mapped_bytes, n_threads; /* that the program holds */
    uint64_t stack[MAX_FRAMES];                          /* of the refused call, until a 0 */
    uint64_t refused_stacks[N_SLOTS];                    /* a set of hashes */
};

static struct board own_board, *board = &own_board;

/* ---- Deciding ---- */

extern const char program_start[] __asm__("__executable_start"), program_end[] __asm__("etext");

/* The same in every run, wherever the program and its libraries were loaded. */
static uint64_t place_of(const void *code) {
    const uintptr_t at = (uintptr_t)code, start = (uintptr_t)program_start;
    return at > start && at < (uintptr_t)program_end ? at - start : at % 4096 + 1;
}

static bool add_stack(void *const frames[], int n_frames) {
    uint64_t hash = 1;
    for (int i = 0; i < n_frames; i++) hash = mix64(hash ^ place_of(frames[i]));
    size_t slot = hash % N_SLOTS;
    while (board->refused_stacks[slot] && board->refused_stacks[slot] != hash)
        slot = (slot + 1) % N_SLOTS;
    const bool is_new = !board->refused_stacks[slot];
    board->refused_stacks[slot] = hash;
    return is_new;
}

__attribute__((noinline)) static bool is_refused(enum resource resource, int fault) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (board->resource != resource) return false;
    pthread_mutex_lock(&lock);
    const int64_t call = ++board->n_calls;
    bool refuses = board->refused_call && board->is_lasting && resource != GPU;
    if (!board->refused_call && call > board->n_skipped) {
        void *frames[MAX_FRAMES];
        const int n_wanted = min_int(N_OWN_FRAMES + (int)board->n_frames, MAX_FRAMES);
        refuses = !board->n_frames || add_stack(frames, backtrace(frames, n_wanted));
        if (refuses) {
            const int n_frames = backtrace(frames, MAX_FRAMES - 1);
            for (int i = 0; i < n_frames; i++) board->stack[i] = place_of(frames[i]);
            board->stack[n_frames] = 0;
            board->refused_call = call;
        }
    }
    pthread_mutex_unlock(&lock);
    if (refuses) errno = fault;
    return refuses;
}

#define NO_MEMORY is_refused(MEMORY, ENOMEM)
#define NO_DESCRIPTOR is_refused(DESCRIPTORS, EMFILE)
#define NO_SPACE is_refused(DISK, ENOSPC)

/* ---- Steering from within ---- */

void refusals_begin(int64_t n_granted) {
    board->n_calls = board->refused_call = 0;
    board->n_skipped = n_granted;
    board->resource = MEMORY;
}

bool refusals_end(void) {
    board->resource = NOTHING;
    return board->refused_call > 0;
}

bool refusals_is_anything_held(void) {
    return board->n_blocks || board->n_mapped_bytes || board->n_threads;
}

/* ---- Memory ---- */

WRAP(malloc);
WRAP(calloc);
WRAP(realloc);
WRAP(free);
WRAP(mmap);
WRAP(munmap);
WRAP(pthread_create);
WRAP(pthread_join);

static void *held(void *p) {
    board->n_blocks += p != NULL;
    return p;
}

void *wrap_malloc(size_t n_bytes) { return NO_MEMORY ? NULL : held(real_malloc(n_bytes)); }

void *wrap_calloc(size_t n_items, size_t n_bytes) {
    return NO_MEMORY ? NULL : held(real_calloc(n_items, n_bytes));
}

void *wrap_realloc(void *p, size_t n_bytes) {
    if (NO_MEMORY) return NULL;
    return p ? real_realloc(p, n_bytes) : held(real_malloc(n_bytes));
}

void wrap_free(void *p) {
    board->n_blocks -= p != NULL;
    real_free(p);
}

static int64_t in_pages(size_t n_bytes) {
    return (int64_t)round_up_size(n_bytes, (size_t)sysconf(_SC_PAGESIZE));
}

void *wrap_mmap(void *at, size_t n_bytes, int protection, int flags, int fd, off_t offset) {
    void *p = NO_MEMORY ? MAP_FAILED : real_mmap(at, n_bytes, protection, flags, fd, offset);
    if (p != MAP_FAILED) board->n_mapped_bytes += in_pages(n_bytes);
    return p;
}

int wrap_munmap(void *p, size_t n_bytes) {
    board->n_mapped_bytes -= in_pages(n_bytes);
    return real_munmap(p, n_bytes);
}

int wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                        void *user) {
    const int fault = NO_MEMORY ? EAGAIN : real_pthread_create(thread, attributes, run, user);
    board->n_threads += !fault;
    return fault;
}

int wrap_pthread_join(pthread_t thread, void **result) {
    board->n_threads--;
    return real_pthread_join(thread, result);
}

/* ---- PCRE2, which takes an allocator with each object ---- */

WRAP(pcre2_compile_8);
WRAP(pcre2_match_data_create_8);
WRAP(pcre2_match_context_create_8);

static pcre2_general_context *pcre2_allocator;
static pcre2_compile_context *pcre2_compiler;

static void *pcre2_take(size_t n_bytes, void *unused) { return (void)unused, wrap_malloc(n_bytes); }
static void pcre2_give(void *p, void *unused) { (void)unused, wrap_free(p); }

pcre2_code *wrap_pcre2_compile_8(PCRE2_SPTR source, PCRE2_SIZE n_bytes, uint32_t options,
                                 int *fault, PCRE2_SIZE *offset, pcre2_compile_context *context) {
    return real_pcre2_compile_8(source, n_bytes, options, fault, offset,
                                context ? context : pcre2_compiler);
}

pcre2_match_data *wrap_pcre2_match_data_create_8(uint32_t n_pairs, pcre2_general_context *context) {
    return real_pcre2_match_data_create_8(n_pairs, context ? context : pcre2_allocator);
}

pcre2_match_context *wrap_pcre2_match_context_create_8(pcre2_general_context *context) {
    return real_pcre2_match_context_create_8(context ? context : pcre2_allocator);
}

/* ---- Descriptors ---- */

WRAP(open);
WRAP(openat);
WRAP(fopen);
WRAP(opendir);
WRAP(socket);
WRAP(accept4);
WRAP(eventfd);
WRAP(epoll_create1);

static int open_in(int folder, const char *path, int flags, va_list rest) {
    const mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    if (NO_DESCRIPTOR || (flags & O_CREAT && NO_SPACE)) return -1;
    return real_openat(folder, path, flags, mode);
}

int wrap_open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int fd = open_in(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return fd;
}

int wrap_openat(int folder, const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int fd = open_in(folder, path, flags, rest);
    va_end(rest);
    return fd;
}

FILE *wrap_fopen(const char *path, const char *mode) {
    return NO_DESCRIPTOR ? NULL : real_fopen(path, mode);
}

DIR *wrap_opendir(const char *path) { return NO_DESCRIPTOR ? NULL : real_opendir(path); }

int wrap_socket(int domain, int type, int protocol) {
    return NO_DESCRIPTOR ? -1 : real_socket(domain, type, protocol);
}

int wrap_accept4(int fd, __SOCKADDR_ARG address, socklen_t *n_bytes, int flags) {
    return NO_DESCRIPTOR ? -1 : real_accept4(fd, address, n_bytes, flags);
}

int wrap_eventfd(unsigned count, int flags) {
    return NO_DESCRIPTOR ? -1 : real_eventfd(count, flags);
}

int wrap_epoll_create1(int flags) { return NO_DESCRIPTOR ? -1 : real_epoll_create1(flags); }

/* ---- Disk ---- */

WRAP(write);
WRAP(pwrite);
WRAP(fsync);
WRAP(mkdir);
WRAP(symlink);
WRAP(rename);
WRAP(renameat);

/* As on a disk that fills, a refused write takes a part, and the next one reports the fault. */
static bool has_room(int fd, size_t *n_bytes) {
    static _Thread_local bool was_cut;
    struct stat info;
    if (fd <= STDERR_FILENO || fstat(fd, &info) != 0 || !S_ISREG(info.st_mode)) return true;
    const bool was_full = board->refused_call;
    if (!was_cut && !NO_SPACE) return true;
    was_cut = !was_cut && !was_full && *n_bytes > 1;
    *n_bytes /= 2;
    errno = ENOSPC;
    return was_cut;
}

ssize_t wrap_write(int fd, const void *data, size_t n_bytes) {
    return has_room(fd, &n_bytes) ? real_write(fd, data, n_bytes) : -1;
}

ssize_t wrap_pwrite(int fd, const void *data, size_t n_bytes, off_t offset) {
    return has_room(fd, &n_bytes) ? real_pwrite(fd, data, n_bytes, offset) : -1;
}

int wrap_fsync(int fd) { return NO_SPACE ? -1 : real_fsync(fd); }

int wrap_mkdir(const char *path, mode_t mode) {
    return access(path, F_OK) != 0 && NO_SPACE ? -1 : real_mkdir(path, mode);
}

int wrap_symlink(const char *target, const char *path) {
    return NO_SPACE ? -1 : real_symlink(target, path);
}

int wrap_rename(const char *from, const char *to) { return NO_SPACE ? -1 : real_rename(from, to); }

int wrap_renameat(int from_folder, const char *from, int to_folder, const char *to) {
    return NO_SPACE ? -1 : real_renameat(from_folder, from, to_folder, to);
}

/* ---- The simulated GPU ---- */

/* A context that was not released would fail the runs that follow. */
static bool gpu_fails(const char *function, bool *context_too) {
    *context_too = board->is_lasting;
    return strcmp(function, "cuDevicePrimaryCtxRelease") != 0 && is_refused(GPU, 0);
}

static void watch_simulator(void) {
    void *library = getenv("PAWL_REFUSALS_ON_GPU") ? dlopen("libcuda.so.1", RTLD_NOW) : NULL;
    if (!library) return;
    void (*ask)(bool (*)(const char *, bool *));
    *(void **)&ask = dlsym(library, "gpusim_ask_before_calls");
    ask(gpu_fails);
}

/* ---- Starting ---- */

__attribute__((constructor)) static void start(void) {
    const char *path = getenv("PAWL_REFUSALS");
    if (!path) return;
    const int fd = real_open(path, O_RDWR);
    board = real_mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (board == MAP_FAILED) {
        perror("cannot map the file that PAWL_REFUSALS names");
        abort();
    }
    close(fd);

    const int64_t resource = atomic_exchange(&board->resource, NOTHING);
    json_set_alloc_funcs(wrap_malloc, wrap_free);
    pcre2_allocator = pcre2_general_context_create(pcre2_take, pcre2_give, NULL);
    pcre2_compiler = pcre2_compile_context_create(pcre2_allocator);
    watch_simulator();
    board->n_blocks = board->n_mapped_bytes = board->n_threads = 0;
    board->resource = resource;
}
