#include "base/util.h"
#include "loader/weights.h"
#include "tests/support/checkpoints.h"
#include "tests/support/scratch.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#define SINGLE "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define TENSOR(name, dtype, shape, offsets)                                                        \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define A TENSOR("a", "BF16", "2,3", "0,12")
#define B TENSOR("b", "F32", "1", "12,16")

static const char data[] = "0123456789abcdef";
static struct buf file;

static void set_up(void) {
    scratch_create();
    scratch_write_text("config.json", "{\"model_type\": \"llama\"}");
}

static void tear_down(void) {
    buf_free(&file);
    scratch_destroy();
}

TestSuite(safetensors, .init = set_up, .fini = tear_down);

static const char *save(const char *name, const char *header) {
    const uint64_t n_bytes = strlen(header);
    buf_free(&file);
    buf_add(&file, &n_bytes, sizeof n_bytes);
    buf_printf(&file, "%s%s", header, data);
    return scratch_write(name, file.data, file.n_bytes);
}

Test(safetensors, a_folder_or_a_file_in_it_opens_as_the_folder) {
    const char *paths[] = {save(SINGLE, "{" B "," A "}"), scratch_path(""), scratch_path("/"),
                           save("other.safetensors", "{" A "," B "}")};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct checkpoint *c = must_open(paths[i]);
        const struct checkpoint_tensor *b = checkpoint_find(c, "b");

        cr_expect_str_eq(c->path, scratch_path(""));
        cr_expect(json_object_get(c->config, "model_type"));
        cr_expect_eq(c->n_tensors, 2);
        cr_expect(b && b->n_bytes == 4 && memcmp(b->data, "cdef", 4) == 0);
        checkpoint_close(c);
    }
}

Test(safetensors, each_fault_in_a_header_is_named) {
    static const char *const cases[][2] = {
        {"[]", "not a JSON object"},
        {"{" A, "damaged header"},
        {"{" A "," A "}", "duplicate"},
        {"{\"a\":1}", "tensor a has no valid dtype"},
        {"{" TENSOR("a", "F32", "-1", "0,4") "}", "no valid shape"},
        {"{" TENSOR("a", "F32", "1.0", "0,4") "}", "no valid shape"},
        {"{" TENSOR("a", "F32", "1,1,1,1,1,1", "0,4") "}", "no valid shape"},
        {"{" TENSOR("a", "F32", "1", "4") "}", "no valid data_offsets"},
        {"{" TENSOR("a", "F32", "1", "8,4") "}", "no valid data_offsets"},
        {"{" TENSOR("a", "F32", "2", "0,4") "}", "its shape in F32 needs 8"},
        {"{" TENSOR("a", "F32", "4611686018427387905", "0,4") "}", "impossibly large"},
        {"{" TENSOR("a", "U8", "4294967296,4294967296", "0,0") "}", "too many values"},
        {"{" TENSOR("a", "U8", "4", "13,17") "}", "is the download complete?"},
        {"{" A "," TENSOR("b", "F32", "1", "11,15") "}", "tensors a and b overlap"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(save(SINGLE, cases[i][0]), cases[i][1]);
}

Test(safetensors, a_file_cut_at_any_length_is_refused) {
    save(SINGLE, "{" A "," B "}");
    expect_every_cut_refused(SINGLE, &file);
}

Test(safetensors, no_changed_byte_leads_outside_the_file) {
    save(SINGLE, "{" A "," B "}");
    expect_every_change_survived(SINGLE, &file, file.n_bytes - strlen(data));
}

Test(safetensors, each_fault_in_an_index_is_named) {
    static const char *const cases[][2] = {
        {"{", "invalid JSON"},
        {"{\"weight_map\": []}", "has no weight_map"},
        {"{\"weight_map\": {\"a\": 1}}", "in the same folder"},
        {"{\"weight_map\": {\"a\": \"..\"}}", "in the same folder"},
        {"{\"weight_map\": {\"a\": \"../one\"}}", "in the same folder"},
        {"{\"weight_map\": {\"a\": \"/one\"}}", "in the same folder"},
        {"{\"weight_map\": {\"a\": \"one\\u0000\"}}", "in the same folder"},
        {"{\"weight_map\": {\"a\": \"one\", \"b\": \"three\"}}", "three is missing"},
        {"{\"weight_map\": {\"a\": \"one\", \"b\": \"two\"}}", "tensor a also occurs in"},
    };
    save("one", "{" A "}");
    save("two", "{" A "," B "}");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scratch_write_text(INDEX, cases[i][0]);
        expect_refusal(scratch_path(""), cases[i][1]);
    }
}

Test(safetensors, what_a_failed_download_leaves_is_recognised) {
    static const char *const cases[][2] = {
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"},
        {"<!DOCTYPE html><title>Not found</title>", "web page"},
        {"{\"error\": \"Invalid credentials\"}", "error message"},
        {"PK\x03\x04 and a pickle", "PyTorch"},
        {"Entry not found", "is not a"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_refusal(scratch_write_text(SINGLE, cases[i][0]), cases[i][1]);
        expect_refusal(scratch_write_text("model.gguf", cases[i][0]), cases[i][1]);
    }
}

Test(safetensors, a_folder_with_no_weights_is_explained_by_what_it_has) {
    static const char *const cases[][2] = {
        {"notes.txt", "is it a model's folder?"},
        {"pytorch_model.bin", "save the model as safetensors"},
        {"model.gguf", "the GGUF file itself"},
        {"model-00001-of-00002.safetensors", "fetch the index"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scratch_write_text(cases[i][0], "");
        expect_refusal(scratch_path(""), cases[i][1]);
    }
}

Test(safetensors, the_config_must_be_there_and_of_no_unknown_method) {
    save(SINGLE, "{" A "}");
    scratch_write_text("config.json", "{\"quantization_config\": null}");
    checkpoint_close(must_open(scratch_path("")));

    scratch_write_text("config.json", "{\"quantization_config\": {\"quant_method\": \"awq\"}}");
    expect_refusal(scratch_path(""), "quantised with awq");
    scratch_write_text("config.json",
                       "{\"text_config\": {\"quantization_config\": {\"bits\": 4}}}");
    expect_refusal(scratch_path(""), "--quant");
    remove(scratch_path("config.json"));
    expect_refusal(scratch_path(""), "config.json is missing");
}

Test(safetensors, the_config_may_hold_pythons_infinity) {
    save(SINGLE, "{" A "}");
    scratch_write_text("config.json", "{\"time_step_limit\": [0.0, Infinity]}");

    struct checkpoint *c = must_open(scratch_path(""));

    const json_t *limit = json_object_get(c->config, "time_step_limit");
    cr_expect_gt(json_number_value(json_array_get(limit, 1)), 1e308);
    checkpoint_close(c);
}

/* Reads each weight in the shape that it claims, which may fail but must stay within the file. */
static int read_weights(const struct checkpoint *c) {
    int n_read = 0;
    for (const struct checkpoint_tensor *t = c->tensors; t < c->tensors + c->n_tensors; t++) {
        float values[1024];
        struct pawl_error err;
        if (t->n_dims != 2 || t->dims[0] * t->dims[1] > (int64_t)COUNT_OF(values) ||
            t->dims[0] * t->dims[1] == 0 || weights_is_companion(t->name))
            continue;
        if (weights_floats(values, c, t->name, (int)t->dims[0], (int)t->dims[1], &err))
            n_read++;
        else
            cr_expect_eq(err.status, PAWL_BAD_MODEL, "%s", err.message);
    }
    return n_read;
}

Test(safetensors, no_changed_byte_leads_scales_astray) {
    /* clang-format off */
    static const char header[] = "{"
        TENSOR("a.weight", "F8_E4M3", "2,160", "0,320") ","
        TENSOR("a.weight_scale", "BF16", "1,2", "320,324") ","
        TENSOR("b.weight", "U8", "2,16", "324,356") ","
        TENSOR("b.weight_scale", "F8_E4M3", "2,2", "356,360") ","
        TENSOR("b.weight_scale_2", "F32", "", "360,364") "}";
    /* clang-format on */
    save(SINGLE, header);
    while (file.n_bytes < 8 + strlen(header) + 364) buf_add_string(&file, "8");
    struct checkpoint *c = must_open(scratch_write(SINGLE, file.data, file.n_bytes));
    cr_assert_eq(read_weights(c), 2);
    checkpoint_close(c);

    for (size_t at = 8; at < 8 + strlen(header); at++) {
        for (int flip = 1; flip <= 4; flip *= 2) { /* these leave a digit a digit */
            struct pawl_error err;
            file.data[at] = (char)(file.data[at] ^ flip);
            c = checkpoint_open(scratch_write(SINGLE, file.data, file.n_bytes), &err);
            if (c) read_weights(c);
            checkpoint_close(c);
            file.data[at] = (char)(file.data[at] ^ flip);
        }
    }
}
