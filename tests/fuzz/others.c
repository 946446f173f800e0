/* Small parsers that share a harness. An input's first byte picks one. */
#include "tests/fuzz/others.h"

#include "base/json_tally.h"
#include "base/util.h"

/* Keys included. */
static size_t count_values(json_t *value) {
    size_t n = 1, i;
    const char *key;
    json_t *inner;
    json_array_foreach(value, i, inner) n += count_values(inner);
    json_object_foreach(value, key, inner) n += 1 + count_values(inner);
    return n;
}

/* jansson passes over some NULs between tokens, so it is no judge of a text that has one. */
static void compare_with_jansson(struct bytes input, const json_t *lenient) {
    struct pawl_error err = {0};
    json_t *ours = json_parse_strictly(input.data, input.n, &err);
    json_t *theirs =
        json_loadb(input.data, input.n, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    if (fuzz_succeeded(ours, &err))
        REQUIRE(json_equal(ours, theirs) && json_equal(ours, lenient));
    else
        REQUIRE(!theirs || memchr(input.data, '\0', input.n));
    json_decref(ours);
    json_decref(theirs);
}

/* Any JSON must read back as it is written, and have no more values than were tallied. */
static void fuzz_any_json(struct bytes input) {
    struct json_tally tally = {0};
    json_tally_add(&tally, input.data, input.n);
    json_t *value = fuzz_json(input);
    compare_with_jansson(input, value);
    if (!value) return;
    REQUIRE(count_values(value) <= tally.n_values);
    struct buf text = {0};
    json_write(&text, value);
    json_t *again = json_loadb(text.data, text.n_bytes, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    REQUIRE(json_equal(value, again));
    json_decref(value);
    json_decref(again);
    buf_free(&text);
}

void fuzz_others(struct bytes input) {
    static fuzz_fn *const kinds[] = {fuzz_events, fuzz_hub,        fuzz_any_json,
                                     fuzz_tuning, fuzz_cost_model, fuzz_saved_run};
    fuzz_fn *const kind = kinds[fuzz_byte(&input) % COUNT_OF(kinds)];
    kind(input);
}
