/* What libFuzzer calls. It leaves these flags to us:
 *
 *   --harness=NAME
 *   --words=FILE    an object whose "words" are for changes to JSON; without it there are none */
#include "base/file.h"
#include "base/text.h"
#include "base/util.h"
#include "tests/fuzz/engine/mutate.h"

#include <sanitizer/asan_interface.h>
#include <unistd.h>

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t n_bytes, size_t capacity, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t n_bytes, const uint8_t *other,
                                 size_t n_other, uint8_t *out, size_t capacity, unsigned seed);

static fuzz_fn *harness;
static json_t *dictionary;

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    struct pawl_error err;
    for (int i = 1; i < *argc; i++) {
        const char *flag = (*argv)[i];
        if (text_starts_with(flag, "--harness=")) harness = fuzz_find(strchr(flag, '=') + 1);
        if (text_starts_with(flag, "--words="))
            REQUIRE((dictionary = json_parse_file(strchr(flag, '=') + 1, &err)));
    }
    REQUIRE(harness);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes) {
    harness((struct bytes){(const char *)data, n_bytes});
    return 0;
}

static size_t change_json(uint8_t *data, size_t n_bytes, size_t capacity, uint64_t seed,
                          struct bytes donor) {
    const json_t *words = json_object_get(dictionary, "words");
    return words ? mutate_json((struct mutation){data, n_bytes, capacity, seed, donor, words}) : 0;
}

/* libFuzzer makes up to five changes in a row, and one that breaks the JSON wastes the rest. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t n_bytes, size_t capacity, unsigned seed) {
    const struct bytes self = {(const char *)data, n_bytes};
    const size_t n = mix64(seed) % 4 ? change_json(data, n_bytes, capacity, seed, self) : 0;
    return n ? n : LLVMFuzzerMutate(data, n_bytes, min_size(capacity, 2 * n_bytes + 64));
}

/* With 0, libFuzzer tries another way. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t n_bytes, const uint8_t *other,
                                 size_t n_other, uint8_t *out, size_t capacity, unsigned seed) {
    if (n_bytes > capacity) return 0;
    memcpy(out, data, n_bytes);
    return change_json(out, n_bytes, capacity, seed, (struct bytes){(const char *)other, n_other});
}

/* ---- AddressSanitizer does not know where a mapped file ends within its last page ---- */

static size_t bytes_after(const struct file_map *map) {
    return round_up_size(map->n_bytes, (size_t)sysconf(_SC_PAGESIZE)) - map->n_bytes;
}

__typeof__(file_map) __real_file_map, __wrap_file_map;
__typeof__(file_unmap) __real_file_unmap, __wrap_file_unmap;

bool __wrap_file_map(struct file_map *map, const char *path, struct pawl_error *err) {
    const bool ok = __real_file_map(map, path, err);
    if (map->data) __asan_poison_memory_region(map->data + map->n_bytes, bytes_after(map));
    return ok;
}

void __wrap_file_unmap(struct file_map *map) {
    if (map->data) __asan_unpoison_memory_region(map->data + map->n_bytes, bytes_after(map));
    __real_file_unmap(map);
}
