/* Finding a model's MTP head in a checkpoint, and building the parts that all families share. */
#include "base/mem.h"
#include "base/text.h"
#include "runtime/models/families.h"

#include <string.h>

static bool has_head(const struct checkpoint *c) {
    for (size_t i = 0; i < c->n_tensors; i++) {
        const char *name = c->tensors[i].name;
        if (strstr(name, ".nextn.") || text_starts_with(name, "mtp.")) return true;
    }
    return c->synthetic != NULL;
}

bool mtp_stands_alone(const struct checkpoint *c) {
    return c->gguf && has_head(c) && !checkpoint_find(c, "blk.0.attn_norm.weight");
}

static void build(struct builder *b, struct mtp *mtp) {
    const struct model *main = mtp->main;
    if (!builder_start(b)) return;
    if (!has_head(b->checkpoint)) builder_fail(b, "there is no MTP head in it");
    if (!main->build_mtp) {
        builder_fail(b, "the %s family has no MTP head", main->family);
        return;
    }
    b->is_ollama_head = b->checkpoint->gguf && checkpoint_find(b->checkpoint, "mtp.fc.weight");
    if (b->checkpoint->gguf && !b->is_ollama_head)
        b->first_layer = main->n_layers;
    else
        b->prefix = "mtp.";
    b->layer = 0;

    mtp->own.layers = builder_array(b, 1, sizeof *mtp->own.layers);
    mtp->own.act.x = builder_tensor(b, main->width, TENSOR_PLAIN);
    mtp->embedded = builder_tensor(b, main->width, TENSOR_PLAIN);
    mtp->joined = builder_tensor(b, 2 * main->width, TENSOR_MATMUL_INPUT);
    if (!b->failed) main->build_mtp(b, mtp);
    builder_finish(b, 1);
}

void mtp_destroy(struct mtp *mtp) {
    if (!mtp) return;
    arena_free(&mtp->own.memory);
    mem_free(mtp);
}

struct mtp *mtp_create(struct backend *be, const struct checkpoint *checkpoint,
                       const struct model *main, enum weights_quant quant, struct pawl_error *err) {
    struct mtp *mtp = mem_alloc(sizeof *mtp, err);
    if (!mtp) return NULL;
    *mtp = (struct mtp){.main = main, .own = *main, .join = {.eps = main->eps}};
    mtp->own.n_layers = 1;
    mtp->own.n_recurrent_layers = 0;
    mtp->own.memory = (struct arena){0};

    const struct backend before = *be;
    struct builder b = {
        .checkpoint = checkpoint, .be = be, .arena = &mtp->own.memory, .quant = quant, .err = err};
    build(&b, mtp);
    if (!b.failed) return mtp;
    backend_retract(be, &before);
    mtp_destroy(mtp);
    return NULL;
}
