/* An input is a text to encode, and then files: each a name on a line, and its contents. They are
 * those of a model's folder, unless one is model.gguf. */
#include "base/file.h"
#include "base/util.h"
#include "loader/generation.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

static void encode(const struct tokenizer *t, const struct tokenizer_input *in) {
    struct token_list list = {0};
    struct pawl_error err = {0};
    if (fuzz_succeeded(tokenizer_encode(t, &list, in, &err), &err)) {
        for (size_t i = 0; i < list.n_ids; i++) {
            size_t n_bytes;
            const char *bytes = tokenizer_bytes(t, list.ids[i], &n_bytes);
            REQUIRE(is_below(list.ids[i], tokenizer_size(t)));
            mem_free(fuzz_string((struct bytes){bytes, n_bytes}));
        }
    }
    mem_free(list.ids);
}

static void use(const struct tokenizer *t, const struct checkpoint *c, struct bytes text) {
    char *exact = mem_alloc(text.n, &(struct pawl_error){0}); /* so that its end is watched */
    REQUIRE(exact);
    memcpy(exact, text.data, text.n);
    const struct text_span middle = {text.n / 4, text.n / 2};
    encode(t, &(struct tokenizer_input){exact, text.n, .add_special = true});
    encode(t, &(struct tokenizer_input){exact, text.n, .continues = true, .plain = &middle,
                                        .n_plain = middle.n_bytes > 0});
    struct text_span where;
    const int32_t control = tokenizer_find_control(t, exact, text.n, &where);
    REQUIRE(control < 0 || (control < tokenizer_size(t) && where.start + where.n_bytes <= text.n));
    mem_free(exact);

    struct generation g = {0};
    struct pawl_error err = {0};
    if (fuzz_succeeded(generation_read(&g, c, t, &err), &err))
        for (int i = 0; i < g.n_end_tokens; i++) REQUIRE(g.end_tokens[i] >= 0);
    generation_free(&g);
}

void fuzz_tokenizer(struct bytes input) {
    static const char no_tensors[] = "\2\0\0\0\0\0\0\0{}";
    const struct bytes text = fuzz_section(&input);
    const char *folder = fuzz_fresh_folder();
    fuzz_write(fuzz_bytes("config.json"), fuzz_bytes("{}"), 0);
    fuzz_write(fuzz_bytes("model.safetensors"), (struct bytes){no_tensors, sizeof no_tensors - 1},
               0);
    while (input.n) {
        struct bytes contents = fuzz_section(&input);
        const struct bytes name = fuzz_line(&contents);
        fuzz_write(name, contents, 0);
    }
    char gguf[PATH_MAX];
    snprintf(gguf, sizeof gguf, "%s/model.gguf", folder);

    struct pawl_error err = {0};
    struct checkpoint *c = checkpoint_open(file_exists(gguf) ? gguf : folder, &err);
    struct tokenizer *t = c ? tokenizer_create(c, &err) : NULL;
    if (fuzz_succeeded(t, &err)) use(t, c, text);
    tokenizer_destroy(t);
    checkpoint_close(c);
}
