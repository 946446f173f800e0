#include "base/half.h"
#include "base/util.h"
#include "loader/weights.h"
#include "tests/support/checkpoints.h"
#include "tests/support/scratch.h"

#include <criterion/criterion.h>

enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 };
enum { TENSOR_F32 = 0, TENSOR_Q8_0 = 8 };

static struct buf file;

/* Where some fields of the sample lie. */
static struct {
    size_t first_key, first_type, alignment, parts, item_type, n_items, second_key;
    size_t name, n_dims, n_cols, n_rows, type, offset, data;
} at;

static size_t put(uint64_t value, size_t n_bytes) {
    buf_add(&file, &value, n_bytes);
    return file.n_bytes - n_bytes;
}

static size_t put_string(const char *text) {
    put(strlen(text), 8);
    buf_add_string(&file, text);
    return file.n_bytes - strlen(text);
}

static size_t put_entry(const char *key, int type, uint64_t value, size_t n_bytes) {
    put_string(key);
    put((uint64_t)type, 4);
    return put(value, n_bytes);
}

static void put_tensor(const char *name, uint64_t n_rows, uint64_t n_cols, uint64_t type,
                       uint64_t offset) {
    at.name = put_string(name);
    at.n_dims = put(2, 4);
    at.n_cols = put(n_cols, 8);
    at.n_rows = put(n_rows, 8);
    at.type = put(type, 4);
    at.offset = put(offset, 8);
}

static void set_up(void) {
    scratch_create();
    buf_add_string(&file, "GGUF");
    put(3, 4);
    put(2, 8);
    put(10, 8);
    at.first_key = file.n_bytes;
    at.first_type = put_entry("u8", U8, 200, 1) - 4;
    at.second_key = file.n_bytes + 8;
    put_entry("i8", I8, (uint64_t)-100, 1);
    put_entry("i64", I64, (uint64_t)INT64_MIN, 8);
    put_entry("u64", U64, UINT64_MAX, 8);
    put_entry("f32", F32, float_bits(0.25f), 4);
    put_entry("f64", F64, 0xc004000000000000, 8);
    put_entry("yes", BOOL, 1, 1);
    at.alignment = put_entry("general.alignment", U32, 16, 4);
    at.parts = put_entry("split.count", U16, 1, 2);
    at.item_type = put_entry("words", ARRAY, STRING, 4);
    at.n_items = put(2, 8);
    put_string("");
    put_string("pawl");

    put_tensor("b", 2, 3, TENSOR_F32, 0);
    put_tensor("a", 1, 32, TENSOR_Q8_0, 32);
    while (file.n_bytes % 16) put(0, 1);
    at.data = file.n_bytes;
    for (int i = 0; i < 8; i++) put(float_bits((float)i), 4);
    put(f16_from_float(0.5f), 2);
    for (int i = 0; i < 32; i++) put((uint64_t)(i - 16), 1);
}

static void tear_down(void) {
    buf_free(&file);
    scratch_destroy();
}

TestSuite(gguf, .init = set_up, .fini = tear_down);

static const char *saved(void) { return scratch_write("model.gguf", file.data, file.n_bytes); }

static void patch(size_t place, uint64_t value, size_t n_bytes) {
    memcpy(file.data + place, &value, n_bytes);
}

static struct gguf_value get(const struct checkpoint *c, const char *key, enum gguf_kind kind) {
    struct gguf_value v;
    cr_assert(gguf_get(c->gguf, key, &v), "%s", key);
    cr_assert_eq(v.kind, kind, "%s", key);
    return v;
}

Test(gguf, numbers_keep_their_sign_and_size) {
    struct checkpoint *c = must_open(saved());

    cr_expect_eq(get(c, "u8", GGUF_INTEGER).integer, 200);
    cr_expect_eq(get(c, "i8", GGUF_INTEGER).real, -100);
    cr_expect_eq(get(c, "i64", GGUF_INTEGER).integer, INT64_MIN);
    cr_expect_eq(get(c, "u64", GGUF_INTEGER).integer, INT64_MAX, "too large, but not negative");
    cr_expect_eq(get(c, "f32", GGUF_REAL).real, 0.25);
    cr_expect_eq(get(c, "f64", GGUF_REAL).real, -2.5);
    cr_expect_eq(get(c, "yes", GGUF_BOOL).integer, 1);
    cr_expect_not(gguf_get(c->gguf, "u", &(struct gguf_value){0}));
    checkpoint_close(c);
}

Test(gguf, an_array_yields_its_items_and_then_ends) {
    struct checkpoint *c = must_open(saved());
    struct gguf_value words = get(c, "words", GGUF_ARRAY), number = get(c, "u8", GGUF_INTEGER),
                      item;

    cr_expect_eq(words.n_items, 2);
    cr_expect(gguf_next(&words, &item) && item.n_bytes == 0);
    cr_expect(gguf_next(&words, &item) && item.n_bytes == 4 && memcmp(item.text, "pawl", 4) == 0);
    cr_expect_not(gguf_next(&words, &item));
    cr_expect_not(gguf_next(&number, &item));
    checkpoint_close(c);
}

Test(gguf, tensors_of_version_2_read_as_floats_again_and_again) {
    patch(4, 2, 4);
    struct checkpoint *c = must_open(saved());
    struct pawl_error err;

    for (int round = 0; round < 2; round++) { /* the first drops their pages */
        float a[32], b[6];
        cr_assert(weights_floats(a, c, "a", 1, 32, &err) && weights_floats(b, c, "b", 2, 3, &err));
        for (int i = 0; i < 32; i++) cr_expect_eq(a[i], 0.5f * (float)(i - 16));
        for (int i = 0; i < 6; i++) cr_expect_eq(b[i], (float)i);
    }
    checkpoint_close(c);
}

Test(gguf, a_vocabulary_with_no_tensors_and_no_padding_opens) {
    patch(8, 0, 8);
    buf_truncate(&file, at.n_items + 8 + 8 + 8 + strlen("pawl"));

    struct checkpoint *c = must_open(saved());

    cr_expect_eq(c->n_tensors, 0);
    cr_expect_null(checkpoint_find(c, "a"));
    checkpoint_close(c);
}

Test(gguf, a_type_from_the_future_is_refused_only_when_read) {
    patch(at.type, 999, 4);
    struct checkpoint *c = must_open(saved());
    struct pawl_error err;
    float a[32];

    cr_assert_not(weights_floats(a, c, "a", 1, 32, &err));

    cr_expect(strstr(err.message, "tensor a is stored as GGUF type 999"), "%s", err.message);
    checkpoint_close(c);
}

Test(gguf, each_corrupt_field_is_named) {
    const struct {
        size_t place;
        uint64_t value;
        size_t n_bytes;
        const char *words;
    } cases[] = {
        {0, 'g', 1, "not a GGUF file"},
        {4, 1, 4, "version 1"},
        {4, 3U << 24, 4, "big-endian"},
        {8, UINT64_MAX, 8, "the list of tensors"},
        {16, UINT64_MAX, 8, "damaged"},
        {at.first_key, UINT64_MAX, 8, "impossible length"},
        {at.first_key + 8, 0, 1, "NUL"},
        {at.first_type, 13, 4, "u8 has a value of an unknown type (13)"},
        {at.second_key, 'u', 1, "u8 occurs twice"},
        {at.alignment, 0, 4, "power of two"},
        {at.alignment, 24, 4, "power of two"},
        {at.alignment, 1U << 31, 4, "tensor b needs 24 bytes"},
        {at.parts, 3, 2, "holds part 1 of 3"},
        {at.item_type, ARRAY, 4, "arrays within an array"},
        {at.n_items, UINT64_MAX, 8, "ends within words"},
        {at.name, 'b', 1, "tensor b also occurs"},
        {at.n_dims, 6, 4, "a has too many dimensions"},
        {at.n_cols, 33, 8, "Q8_0 needs a multiple of 32"},
        {at.n_cols, UINT64_MAX, 8, "impossible dimension"},
        {at.n_rows, 2, 8, "tensor a needs 68 bytes"},
        {at.n_rows, UINT64_C(1) << 58, 8, "too many values"},
        {at.n_rows, UINT64_C(1) << 62, 8, "impossibly large"},
        {at.offset, 24, 8, "not aligned"},
        {at.offset, 16, 8, "tensors b and a overlap"},
        {at.offset, (uint64_t)-32, 8, "tensor a needs 34 bytes"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t before;
        memcpy(&before, file.data + cases[i].place, sizeof before);
        patch(cases[i].place, cases[i].value, cases[i].n_bytes);
        expect_refusal(saved(), cases[i].words);
        patch(cases[i].place, before, sizeof before);
    }
}

Test(gguf, a_file_cut_at_any_length_is_refused) { expect_every_cut_refused("model.gguf", &file); }

Test(gguf, no_changed_byte_leads_outside_the_file) {
    expect_every_change_survived("model.gguf", &file, at.data);
}

/* Makes `file` part `index` of two, with one tensor. */
static void make_part(uint64_t index) {
    buf_free(&file);
    buf_add_string(&file, "GGUF");
    put(3, 4);
    put(1, 8);
    put(3, 8);
    put_entry("split.no", U16, index, 2);
    put_entry("split.count", U16, 2, 2);
    put_entry("split.tensors.count", I32, 2, 4);
    put_tensor(index ? "second" : "first", 1, 2, TENSOR_F32, 0);
    while (file.n_bytes % 32) put(0, 1);
    at.data = put(0, 8);
}

static const char *const part_names[] = {"m-00001-of-00002.gguf", "m-00002-of-00002.gguf"};

static const char *saved_part(uint64_t index) {
    make_part(index);
    return scratch_write(part_names[index], file.data, file.n_bytes);
}

static uint64_t checksum_of(const char *path) {
    struct checkpoint *c = must_open(path);
    struct pawl_error err;
    uint64_t sum;
    cr_assert(checkpoint_checksum(&sum, c, &err));
    checkpoint_close(c);
    return sum;
}

Test(gguf, the_checksum_of_a_split_file_covers_every_part) {
    const char *first = saved_part(0), *second = saved_part(1);
    const uint64_t before = checksum_of(first);
    cr_expect_eq(checksum_of(second), before);

    patch(at.data, 1, 1);
    scratch_write(part_names[1], file.data, file.n_bytes);

    cr_expect_neq(checksum_of(first), before);
}

Test(gguf, a_part_may_be_cut_or_changed_anywhere) {
    for (uint64_t index = 0; index < 2; index++) {
        saved_part(1 - index);
        make_part(index);
        expect_every_cut_refused(part_names[index], &file);
        expect_every_change_survived(part_names[index], &file, at.data);
    }
}
