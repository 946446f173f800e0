/* Small parsers that share a harness. An input's first byte picks one. */
#include "tests/fuzz/others.h"

#include "base/util.h"

/* Any JSON must read back as it is written. */
static void fuzz_any_json(struct bytes input) {
    json_t *value = fuzz_json(input);
    if (!value) return;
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
