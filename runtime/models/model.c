/* Finding a checkpoint's family, and building the parts that all families share. */
#include "runtime/models/model.h"

#include "base/mem.h"
#include "base/util.h"
#include "runtime/models/families.h"

#include <string.h>

enum { MAX_LAYERS = 1024, MAX_WIDTH = 1 << 17 };

/* clang-format off */
static const struct family {
    const char *name, *hf, *gguf;
    family_fn *build;
    bool has_experts;
    double usual_eps;
} families[] = {
    /* name              model_type          GGUF architecture */
    {"llama",            "llama",            "llama",          family_llama,       false, 1e-6},
    {"llama",            "mistral",          NULL,             family_mistral,     false, 1e-6},
    {"qwen2",            "qwen2",            "qwen2",          family_qwen2,       false, 1e-6},
    {"qwen3",            "qwen3",            "qwen3",          family_qwen3,       false, 1e-6},
    {"qwen3_5",          "qwen3_5",          "qwen35",         family_qwen3_5,     false, 1e-6},
    {"qwen3_5",          "qwen3_5_text",     NULL,             family_qwen3_5,     false, 1e-6},
    {"qwen3_moe",        "qwen3_moe",        "qwen3moe",       family_qwen3_moe,   true,  1e-6},
    {"qwen3_5_moe",      "qwen3_5_moe",      "qwen35moe",      family_qwen3_5_moe, true,  1e-6},
    {"qwen3_5_moe",      "qwen3_5_moe_text", NULL,             family_qwen3_5_moe, true,  1e-6},
    {"granitemoehybrid", "granitemoehybrid", "granitehybrid",  family_granite,     true,  1e-6},
    {"granitemoehybrid", NULL,               "granite",        family_granite,     false, 1e-6},
    {"nemotron_h",       "nemotron_h",       "nemotron_h",     family_nemotron_h,  true,  1e-5},
    {"nemotron_h",       NULL,               "nemotron_h_moe", family_nemotron_h,  true,  1e-5},
    {"lfm2",             "lfm2",             "lfm2",           family_lfm2,        false, 1e-5},
};
/* clang-format on */

static const struct family *find_family(struct builder *b) {
    char known[256] = "";
    for (const struct family *f = families; f < families + COUNT_OF(families); f++) {
        const char *name = b->checkpoint->gguf ? f->gguf : f->hf;
        if (!name) continue;
        if (strcmp(name, b->architecture) == 0) return f;
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "",
                 name);
    }
    builder_fail(b, "the architecture %s is not supported; pawl runs %s", b->architecture, known);
    return NULL;
}

/* It goes by three names. */
static float read_eps(struct builder *b, const struct family *f) {
    double eps = builder_number(b, NAME("norm_eps", NULL), f->usual_eps, 1e-30, 1);
    eps = builder_number(b, NAME("layer_norm_epsilon", "attention.layer_norm_epsilon"), eps, 1e-30,
                         1);
    return (float)builder_number(b, NAME("rms_norm_eps", "attention.layer_norm_rms_epsilon"), eps,
                                 1e-30, 1);
}

static void read_settings(struct builder *b, struct model *m, const struct family *f) {
    m->width = builder_count(b, NAME("hidden_size", "embedding_length"), REQUIRED, 1, MAX_WIDTH);
    builder_require_multiple(b, "width", m->width, BACKEND_WIDTH_STEP);
    m->trained_context = builder_count(b, NAME("max_position_embeddings", "context_length"),
                                       REQUIRED, 2, MODEL_MAX_TOKENS);
    m->eps = read_eps(b, f);
    m->embedding_scale = m->rope_scale = 1;

    /* GGUF counts the draft head's layers among the blocks. */
    const size_t n_listed = json_array_size(builder_json(b, "layers_block_type"));
    m->n_layers = builder_count(b, NAME("num_hidden_layers", "block_count"),
                                n_listed && n_listed <= MAX_LAYERS ? (double)n_listed : REQUIRED, 1,
                                MAX_LAYERS);
    m->n_layers -= builder_count(b, NAME(NULL, "nextn_predict_layers"), 0, 0, m->n_layers - 1);

    if (!f->has_experts && builder_count(b, NAME(NULL, "expert_count"), 0, 0, 1 << 20))
        builder_fail(b, "this is a mixture of experts, which is not supported in the %s family",
                     f->name);
    const char *activation = builder_string(b, NAME("hidden_act", NULL), "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        builder_fail(b, "the activation %s is not supported, only silu", activation);
}

static bool is_tied(struct builder *b, struct name head) {
    if (b->checkpoint->gguf) return !builder_find(b, head);
    const json_t *tie = json_object_get(b->checkpoint->config, "tie_word_embeddings");
    if (!json_is_boolean(tie)) tie = builder_json(b, "tie_word_embeddings");
    if (json_is_true(builder_json(b, "tie_word_embeddings")) && !builder_find(b, head)) return true;
    return json_is_boolean(tie) ? json_is_true(tie) : !builder_find(b, head);
}

static void build_ends(struct builder *b, struct model *m) {
    const struct name embedding = builder_either(
        b, NAME("embed_tokens.weight", "token_embd.weight"), NAME("embeddings.weight", NULL));
    const struct name head = NAME("/lm_head.weight", "output.weight");
    const struct checkpoint_tensor *table = builder_find(b, embedding);
    const int64_t n_stored = table && table->n_dims == 2 ? table->dims[0] : BATCH_MAX_TOP;
    if (n_stored < BATCH_MAX_TOP || n_stored > MODEL_MAX_TOKENS)
        builder_fail(b, "tensor %s has %lld rows, but a vocabulary must have from %d to %d tokens",
                     table->name, (long long)n_stored, BATCH_MAX_TOP, MODEL_MAX_TOKENS);
    m->vocab_size = builder_count(b, NAME("vocab_size", NULL), (double)n_stored, BATCH_MAX_TOP,
                                  MODEL_MAX_TOKENS);
    m->embedding = builder_weights(b, embedding, m->vocab_size, m->width);
    m->head = is_tied(b, head) ? m->embedding : builder_weights(b, head, m->vocab_size, m->width);
    m->act.x = builder_tensor(b, m->width, TENSOR_PLAIN);
    m->act.h = builder_tensor(b, m->width, TENSOR_MATMUL_INPUT);
}

static const struct layer *first_attention(const struct model *m) {
    for (const struct layer *l = m->layers; l < m->layers + m->n_layers; l++)
        if (l->mixer == MIXER_ATTENTION) return l;
    return NULL;
}

static void count_work(struct model *m, const struct matrix *first, const struct matrix *end) {
    struct model_work *work = &m->work;
    for (const struct matrix *w = first; w != end; w = w->next) {
        if (w == m->embedding && w != m->head) continue;
        if (w != m->head) work->n_flop += 2.0 * w->n_rows * w->n_cols * matrix_share_used(w);
        *(w->n_experts ? &work->expert_bytes : &work->dense_bytes) += (double)matrix_bytes(w);
        if (w->n_experts) work->share_used = matrix_share_used(w);
    }
}

static bool build(struct builder *b, struct model *m) {
    const struct matrix *earlier = b->be->matrices;
    const struct family *family = builder_start(b) ? find_family(b) : NULL;
    if (!family) return false;
    m->family = family->name;
    read_settings(b, m, family);
    build_ends(b, m);
    m->layers = builder_array(b, (size_t)m->n_layers, sizeof *m->layers);
    if (!b->failed) family->build(b, m);
    builder_finish(b, m->n_layers);
    if (!b->failed && !first_attention(m)) builder_fail(b, "no layer has attention");
    if (b->failed) return false;
    m->n_parameters = b->n_parameters;
    count_work(m, b->be->matrices, earlier);
    return true;
}

struct attention model_attention(const struct model *m) {
    return first_attention(m)->attention.attention;
}

void model_destroy(struct model *m) {
    if (!m) return;
    arena_free(&m->memory);
    mem_free(m);
}

struct model *model_create(struct backend *be, const struct checkpoint *checkpoint,
                           enum weights_quant quant, struct pawl_error *err) {
    struct model *m = mem_zalloc(sizeof *m, err);
    if (!m) return NULL;
    struct builder b = {
        .checkpoint = checkpoint, .be = be, .arena = &m->memory, .quant = quant, .err = err};
    if (build(&b, m)) return m;
    model_destroy(m);
    return NULL;
}
