/* starved MODEL   opens a checkpoint and reads its matrices, with the first allocation refused,
 * then the second, and so on. Each try must fail and leak nothing. Prints how many did.
 *
 * starved MODEL TEXT   instead loads its tokenizer and encodes the text. Prints the ids first. */
#include "loader/tokenizer/tokenizer.h"
#include "loader/weights.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long n_until_refusal, n_held;

static bool is_refused(void) { return --n_until_refusal == 0; }

static void *held(void *p) {
    n_held += p != NULL;
    return p;
}

/* The linker sends every call of these functions to wrap_NAME. */
#define WRAP(name)                                                                                 \
    __typeof__(name) real_##name __asm__("__real_" #name), wrap_##name __asm__("__wrap_" #name)
WRAP(malloc);
WRAP(calloc);
WRAP(realloc);
WRAP(free);

void *wrap_malloc(size_t n_bytes) { return is_refused() ? NULL : held(real_malloc(n_bytes)); }

void *wrap_calloc(size_t n_items, size_t n_bytes) {
    return is_refused() ? NULL : held(real_calloc(n_items, n_bytes));
}

void *wrap_realloc(void *p, size_t n_bytes) {
    if (!p) return wrap_malloc(n_bytes);
    return is_refused() ? NULL : real_realloc(p, n_bytes);
}

void wrap_free(void *p) {
    n_held -= p != NULL;
    real_free(p);
}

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
    for (long n_tries = 1;; n_tries++) {
        struct pawl_error err = {0};
        n_until_refusal = n_tries;
        const bool ok = argc == 2 ? read_model(argv[1], &err) : encode(argv[1], argv[2], &err);
        const bool was_starved = n_until_refusal <= 0;
        if (n_held || ok == was_starved || (!ok && err.status != PAWL_NO_MEMORY)) {
            fprintf(stderr, "try %ld left %ld allocations, and said: %s\n", n_tries, n_held,
                    ok ? "nothing" : err.message);
            return 1;
        }
        if (ok) return printf("%ld\n", n_tries - 1) < 0;
    }
}
