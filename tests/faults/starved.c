/* starved MODEL   opens a checkpoint and reads its matrices, with the first call for memory
 * refused, then the second, and so on. Each try must fail and leak nothing. Prints how many did.
 *
 * starved MODEL TEXT   instead loads its tokenizer and encodes the text. Prints the ids first. */
#include "loader/tokenizer/tokenizer.h"
#include "loader/weights.h"
#include "tests/faults/refusals.h"

#include <stdio.h>
#include <string.h>

static bool read_model(const char *path, struct pawl_error *err) {
    static float values[1 << 18];
    struct checkpoint *c = checkpoint_open(path, err);
    bool ok = c != NULL;
    for (size_t i = 0; ok && i < c->n_tensors; i++) {
        const struct checkpoint_tensor *t = &c->tensors[i];
        if (t->n_dims == 2 && t->dims[0] * t->dims[1] <= 1 << 18 && !weights_is_companion(t->name))
            ok = weights_floats(values, c, t->name, (int)t->dims[0], (int)t->dims[1], err);
    }
    checkpoint_close(c);
    return ok;
}

static bool encode(const char *path, const char *text, struct pawl_error *err) {
    const struct tokenizer_input in = {.text = text, .n_bytes = strlen(text), .add_special = true};
    struct token_list list = {0};
    struct checkpoint *c = checkpoint_open(path, err);
    struct tokenizer *t = c ? tokenizer_create(c, err) : NULL;
    const bool ok = t && tokenizer_encode(t, &list, &in, err);
    for (size_t i = 0; ok && i < list.n_ids; i++) printf("%d ", list.ids[i]);
    mem_free(list.ids);
    tokenizer_destroy(t);
    checkpoint_close(c);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 3) return 2;
    for (long n_granted = 0;; n_granted++) {
        struct pawl_error err = {0};
        refusals_begin(n_granted);
        const bool ok = argc == 2 ? read_model(argv[1], &err) : encode(argv[1], argv[2], &err);
        const bool was_starved = refusals_end(), has_leaked = refusals_is_anything_held();
        if (has_leaked || ok == was_starved || (!ok && err.status != PAWL_NO_MEMORY)) {
            fprintf(stderr, "the try with %ld calls granted leaked %s, and said: %s\n", n_granted,
                    has_leaked ? "memory" : "nothing", ok ? "nothing" : err.message);
            return 1;
        }
        if (ok) return printf("%ld\n", n_granted) < 0;
    }
}
