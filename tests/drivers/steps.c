/* steps DEVICE MODEL KV_TYPE WIDTH STEP...: runs steps of a synthetic hybrid that is cut down to
 * one layer of each kind and 1,024 tokens, at Q8_0, so that a profiler can watch them. Prints the
 * bytes of its matmuls' weights in a GGUF file.
 *
 * WIDTH replaces the model's, its feed-forward's and its experts', unless it is 0; the heads stay
 * as they are. A STEP is SEQS,POSITION,FOLDED,ROWS,DRAFTS: so many sequences stand at that position
 * after folding so many rows, and have so many new rows and drafts. Their caches and states hold
 * whatever the pool held. Long steps run under fast_prefill. */
#include "loader/synthetic.h"
#include "runtime/models/model.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_SEQS = 8, MAX_ROWS = 1024, MAX_CONTEXT = 8192, MAX_DRAFTS = 16, MAX_BLOCKS = 4096 };

static int next_number(char **text) {
    const int n = (int)strtol(*text, text, 10);
    *text += **text == ',';
    return n;
}

/* A sequence's table lists its state, its log and its pages. */
static int pages_at(const struct model *m) {
    return m->footprint.state_blocks + footprint_log_blocks(m, MAX_DRAFTS);
}

static int table_blocks(const struct model *m) {
    return pages_at(m) + MAX_CONTEXT / m->footprint.page_tokens;
}

static bool run_step(struct backend *be, const struct model *m, char *text,
                     struct pawl_error *err) {
    static int32_t tokens[MAX_ROWS], positions[MAX_ROWS], blocks[MAX_BLOCKS];
    static struct batch_seq seqs[MAX_SEQS];
    static struct batch_sample samples[MAX_ROWS];
    static struct batch_result results[MAX_ROWS];
    const int n_seqs = next_number(&text), position = next_number(&text);
    const int n_fold = next_number(&text), n_sure = next_number(&text);
    const int n_drafts = next_number(&text), n_rows = n_sure + n_drafts;
    if (n_seqs > MAX_SEQS || n_seqs * n_rows > MAX_ROWS || position + n_rows > MAX_CONTEXT ||
        max_int(n_fold, n_drafts) > MAX_DRAFTS || n_seqs * table_blocks(m) > MAX_BLOCKS)
        return error_set(err, PAWL_BAD_INPUT, "a step is too large");

    struct batch b = {.n_seqs = n_seqs,
                      .n_blocks = n_seqs * table_blocks(m),
                      .tokens = tokens,
                      .positions = positions,
                      .seqs = seqs,
                      .blocks = blocks,
                      .samples = samples,
                      .results = results};
    for (int i = 0; i < b.n_blocks; i++) blocks[i] = i;
    for (int s = 0; s < n_seqs; s++) {
        const int table = s * table_blocks(m);
        seqs[s] = (struct batch_seq){b.n_rows, n_rows,
                                     position, table + pages_at(m),
                                     table,    table + m->footprint.state_blocks,
                                     n_fold,   .n_logged = n_drafts};
        for (int i = 0; i < n_rows; i++, b.n_rows++) {
            positions[b.n_rows] = position + i;
            if (i >= n_sure - 1)
                samples[b.n_samples++] =
                    (struct batch_sample){.row = b.n_rows, .given = -1, .n_top = -1};
        }
    }
    backend_submit(be, &b, model_forward, m);
    return backend_wait(be, err);
}

static size_t weight_bytes(const struct backend *be, const struct model *m) {
    size_t n_weights = 0;
    for (const struct matrix *w = be->matrices; w; w = w->next)
        if (w != m->embedding || w == m->head) n_weights += (size_t)w->n_rows * (size_t)w->n_cols;
    return n_weights / 32 * 34;
}

static bool run(struct backend *be, const struct checkpoint *checkpoint, char **steps,
                struct pawl_error *err) {
    struct model *m = model_create(be, checkpoint, QUANT_AS_STORED, err);
    if (!m) return false;
    footprint_assign(&m, 1, be->options.kv_type);
    const struct pool_shape pool = {m->footprint.block_bytes, MAX_SEQS * table_blocks(m),
                                    .page_tokens = m->footprint.page_tokens};
    bool ok = backend_load(be, pool, err);
    for (; ok && *steps; steps++) ok = run_step(be, m, *steps, err);
    if (ok) printf("%zu\n", weight_bytes(be, m));
    model_destroy(m);
    return ok;
}

static struct synthetic_model cut_down(struct synthetic_model m, int width) {
    m.layout = (struct layout){VALUES_INT8, SCALING_CENTRED};
    m.n_layers = m.attention_interval = 2;
    m.vocab_size = 1024;
    if (width) m.width = m.ffn_width = m.expert_width = width;
    return m;
}

int main(int argc, char **argv) {
    if (argc < 6) {
        fputs("usage: steps DEVICE MODEL KV_TYPE WIDTH STEP...\n", stderr);
        return 2;
    }
    struct pawl_error err;
    struct backend_options options = {
        .device = argv[1], .max_rows = MAX_ROWS, .max_seqs = MAX_SEQS, .fast_prefill = true};
    const struct synthetic_model *whole = synthetic_find(argv[2], &err);
    struct synthetic_model shape;
    struct checkpoint *checkpoint = NULL;
    if (whole && kv_type_read(&options.kv_type, argv[3], &err)) {
        shape = cut_down(*whole, next_number(&argv[4]));
        checkpoint = checkpoint_open_synthetic(&shape, &err);
    }
    struct backend *be = checkpoint ? backend_create(&options, &err) : NULL;
    const bool ok = be && run(be, checkpoint, argv + 5, &err);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    backend_destroy(be);
    checkpoint_close(checkpoint);
    return !ok;
}
