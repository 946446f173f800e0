/* A model's files, from opening them to declaring the model and reading rows of its weights.
 *
 * An input starts with a byte of flags. Under PADDED, zeros follow each file of weights, so that
 * its header alone stands for a whole tiny model. */
#include "base/text.h"
#include "base/util.h"
#include "runtime/models/model.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

enum { PADDED = 1, QUANTISED = 2, FOUR_BITS = 4, BY_FILE = 8 };
enum { PADDING_BYTES = 4 << 20, MOST_PARTS = 3, N_LOOSE_TENSORS = 3 };

static void read_last_row(const struct weight_source *s) {
    struct pawl_error err;
    void *memory = mem_alloc(weight_row_bytes(weight_source_room(s)), &err);
    REQUIRE(memory && s->n_rows > 0);
    const struct weight_row row = weight_row_at(memory, weight_source_room(s));
    s->read(s, s->n_rows - 1, &row);
    mem_free(memory);
}

/* Whether or not they belong to a model. */
static void read_loose_tensors(const struct checkpoint *c, enum weights_quant quant) {
    for (size_t i = 0; i < min_size(c->n_tensors, N_LOOSE_TENSORS); i++) {
        const struct checkpoint_tensor *t = &c->tensors[i];
        if (t->n_dims != 2 || t->dims[0] < 1 || t->dims[0] > 1024) continue;
        if (t->dims[1] < 1 || t->dims[1] > 1024 || t->dims[1] % BACKEND_WIDTH_STEP) continue;
        struct weights_matrix m;
        struct pawl_error err = {0};
        if (fuzz_succeeded(
                weights_stack(&m, c, t->name, 1, (int)t->dims[0], (int)t->dims[1], quant, &err),
                &err))
            read_last_row(&m.source);
    }
}

static void declare(const struct checkpoint *c, enum weights_quant quant) {
    struct pawl_error err = {0};
    const struct backend_options options = {.device = "reference", .n_threads = 1, .max_rows = 4};
    struct backend *be = backend_create(&options, &err);
    REQUIRE(be);
    struct model *model = mtp_stands_alone(c) ? NULL : model_create(be, c, quant, &err);
    if (!mtp_stands_alone(c) && fuzz_succeeded(model, &err)) {
        struct mtp *mtp = model->build_mtp ? mtp_create(be, c, model, quant, &err) : NULL;
        if (model->build_mtp) fuzz_succeeded(mtp, &err);
        struct model *const models[] = {model, mtp ? &mtp->own : NULL};
        footprint_assign(models, mtp ? 2 : 1, options.kv_type);
        REQUIRE(model->footprint.block_bytes > 0 && model->footprint.page_tokens > 0);
        for (const struct matrix *m = be->matrices; m; m = m->next)
            for (int i = 0; i < m->n_segments; i++) read_last_row(m->segments[i].source);
        mtp_destroy(mtp);
    }
    model_destroy(model);
    backend_destroy(be);
}

static void open_model(const char *path, unsigned flags) {
    const enum weights_quant quant = !(flags & QUANTISED) ? QUANT_AS_STORED
                                     : flags & FOUR_BITS  ? QUANT_Q4_K
                                                          : QUANT_Q8_0;
    struct pawl_error err = {0};
    struct checkpoint *c = checkpoint_open(path, &err);
    if (!fuzz_succeeded(c, &err)) return;
    read_loose_tensors(c, quant);
    declare(c, quant);
    checkpoint_close(c);
}

/* Each section is a part of the file. */
void fuzz_gguf(struct bytes input) {
    const unsigned flags = fuzz_byte(&input);
    struct bytes parts[MOST_PARTS];
    int n_parts = 0;
    do parts[n_parts++] = fuzz_section(&input);
    while (input.n && n_parts < MOST_PARTS);

    const char *path = fuzz_fresh_folder();
    for (int i = 0; i < n_parts; i++) {
        char name[64] = "m.gguf";
        if (n_parts > 1) snprintf(name, sizeof name, "m-%05d-of-%05d.gguf", i + 1, n_parts);
        path = fuzz_write(fuzz_bytes(name), parts[i], flags & PADDED ? PADDING_BYTES : 0);
    }
    open_model(path, flags);
}

/* Each section is a file's name on a line, and its contents. Under PADDED, a file of weights also
 * gets the length of its header. Under BY_FILE, the last file is opened in place of the folder. */
void fuzz_safetensors(struct bytes input) {
    const unsigned flags = fuzz_byte(&input);
    const char *folder = fuzz_fresh_folder(), *last = folder;
    while (input.n) {
        struct bytes contents = fuzz_section(&input);
        char *name = fuzz_string(fuzz_line(&contents));
        const bool is_padded = flags & PADDED && text_ends_with(name, ".safetensors");
        struct buf file = {0};
        if (is_padded) buf_add(&file, &(uint64_t){contents.n}, sizeof(uint64_t));
        buf_add(&file, contents.data, contents.n);
        last = fuzz_write(fuzz_bytes(name), fuzz_bytes_of(&file), is_padded ? PADDING_BYTES : 0);
        buf_free(&file);
        mem_free(name);
    }
    open_model(flags & BY_FILE ? last : folder, flags);
}
