/* mutate.h: changes to the JSON within an input that leave it well-formed, so that they get past
 * the JSON parser to what reads the values. */
#ifndef TESTS_FUZZ_ENGINE_MUTATE_H
#define TESTS_FUZZ_ENGINE_MUTATE_H

#include "tests/fuzz/fuzz.h"

struct mutation {
    uint8_t *data;
    size_t n_bytes, capacity;
    uint64_t seed;
    struct bytes donor;  /* an input to take values and members from; it may be this one */
    const json_t *words; /* an array of strings, for keys and values; not empty */
};

/* Returns the input's new length; or 0, with nothing changed, if it has no JSON or no room. */
size_t mutate_json(struct mutation m);

/* libFuzzer's own. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t n_bytes, size_t capacity);

#endif
