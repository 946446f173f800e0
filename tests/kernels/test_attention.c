/* RoPE, the cache write and attention, on two sequences whose pages are interleaved. */
#include "base/util.h"
#include "tests/support/rig.h"

#include <math.h>

enum { N_SEQS = 2, MAX_PAGES = 20 };

struct problem {
    int n_heads, n_kv_heads, head_size, n_rotary;
    bool gated, normed;
    int page_tokens, lengths[N_SEQS];
    float spread; /* of the inputs; 0 for 2 */
};

struct run {
    struct attention a;
    struct tensor *qkv, *angles, *y;
    struct vector *frequencies;
    float *input, *output;
};

static void forward(struct backend *be, const void *arg) {
    const struct run *r = arg;
    op_write(be, r->qkv, r->input);
    op_rope_angles(be, r->angles, r->frequencies);
    op_rope_and_cache(be, r->qkv, r->angles, &r->a);
    op_attention(be, r->y, r->qkv, &r->a);
    op_read(be, r->output, r->y);
}

static size_t n_outputs(const struct problem *p) {
    return (size_t)(p->lengths[0] + p->lengths[1]) * (size_t)p->n_heads * (size_t)p->head_size;
}

static struct run prepare(struct rig *rig, const struct problem *p, int max_rows) {
    const int n = p->head_size, width = (p->n_heads * (p->gated ? 2 : 1) + 2 * p->n_kv_heads) * n;
    const size_t layer_bytes = (size_t)(2 * p->n_kv_heads * p->page_tokens * n) * sizeof(uint16_t);
    const struct run r = {
        .a = {p->n_heads, p->n_kv_heads, n, p->n_rotary, p->gated,
              p->normed ? rig_vector(rig, n, 1, 1, 0.5f) : NULL,
              p->normed ? rig_vector(rig, n, 2, 1, 0.5f) : NULL, 1e-6f, layer_bytes},
        .qkv = rig_tensor(rig, width, TENSOR_PLAIN),
        .angles = rig_tensor(rig, p->n_rotary, TENSOR_PLAIN),
        .y = rig_tensor(rig, p->n_heads * n, TENSOR_MATMUL_INPUT),
        .frequencies = rig_vector(rig, p->n_rotary / 2, 3, 0.5f, 0.5f),
        .input = rig_array(rig, (size_t)max_rows * (size_t)width, sizeof(float)),
        .output = rig_array(rig, (size_t)max_rows * (size_t)(p->n_heads * n), sizeof(float)),
    };
    backend_attention(rig->be, &r.a);
    rig_load(rig, (struct pool_shape){2 * layer_bytes, N_SEQS * MAX_PAGES,
                                      .page_tokens = p->page_tokens});
    return r;
}

/* Feeds both sequences `chunk` rows a step. Returns all the first's outputs, then the second's. */
static float *solve(const char *device, const struct problem *p, int chunk, int n_threads) {
    struct rig rig = rig_open(device, n_threads, N_SEQS * chunk);
    const struct run r = prepare(&rig, p, N_SEQS * chunk);
    float *all = calloc(n_outputs(p), sizeof *all);
    int32_t blocks[N_SEQS * MAX_PAGES];
    for (int i = 0; i < N_SEQS * MAX_PAGES; i++) blocks[i] = i * 7 % (N_SEQS * MAX_PAGES);
    int32_t *positions = rig_array(&rig, (size_t)N_SEQS * (size_t)chunk, sizeof *positions);

    for (int done = 0; done < max_int(p->lengths[0], p->lengths[1]); done += chunk) {
        struct batch_seq seqs[N_SEQS];
        struct batch batch = {.n_seqs = N_SEQS,
                              .n_blocks = COUNT_OF(blocks),
                              .seqs = seqs,
                              .positions = positions,
                              .blocks = blocks};
        for (int s = 0; s < N_SEQS; s++) {
            const int n_rows = max_int(0, min_int(chunk, p->lengths[s] - done));
            seqs[s] = (struct batch_seq){.first_row = batch.n_rows,
                                         .n_rows = n_rows,
                                         .position = min_int(done, p->lengths[s]),
                                         .pages_at = s * MAX_PAGES};
            for (int i = 0; i < n_rows; i++) positions[batch.n_rows++] = done + i;
            for (int i = 0; i < n_rows * r.qkv->width; i++)
                r.input[seqs[s].first_row * r.qkv->width + i] =
                    (p->spread ? p->spread : 2) *
                    rig_uniform(10 + (uint64_t)s, (size_t)done * (size_t)r.qkv->width + (size_t)i);
        }
        rig_run(&rig, &batch, forward, &r);
        for (int s = 0; s < N_SEQS; s++)
            memcpy(all + (s * p->lengths[0] + seqs[s].position) * r.y->width,
                   r.output + seqs[s].first_row * r.y->width,
                   (size_t)seqs[s].n_rows * (size_t)r.y->width * sizeof *all);
    }
    rig_close(&rig);
    return all;
}

static const struct problem problems[] = {
    {1, 1, 32, 32, false, false, 32, {1, 2}, 0},
    {3, 1, 64, 64, false, false, 32, {31, 33}, 0},
    {4, 2, 128, 128, false, true, 64, {65, 32}, 0},
    {4, 1, 256, 64, true, true, 32, {40, 7}, 0},
    {2, 2, 96, 22, true, false, 128, {9, 130}, 0},
    {40, 1, 32, 16, false, true, 32, {5, 3}, 0},    /* more heads to a KV head than a group holds */
    {3, 1, 32, 32, false, true, 32, {530, 257}, 0}, /* three spans, and just over one */
};

TEST_ON_KERNELS(attention, matches_the_reference_around_every_tile) {
    for (const struct problem *p = problems; p < problems + COUNT_OF(problems); p++) {
        float *got = solve(device, p, 50, 2), *wanted = solve("reference", p, 600, 1);

        /* A key that differs in its last bit can round to the neighbouring F16, 1e-3 away. On
         * cuda, the queries and the softmax's weights are F16 too. */
        expect_near(got, wanted, n_outputs(p), is_cuda(device) ? 2e-3 : 1e-3,
                    input_rounding(device), "attention");
        free(got);
        free(wanted);
    }
}

TEST_ON_KERNELS(attention, has_the_same_bits_at_any_chunk_size_on_any_threads) {
    static const int ways[][2] = {{1, 1}, {1, 3}, {7, 2}, {33, 3}, {256, 1}};
    for (const struct problem *p = problems; p < problems + COUNT_OF(problems); p++) {
        float *whole = solve(device, p, 600, 1);
        for (size_t i = 0; i < COUNT_OF(ways); i++) {
            float *chunked = solve(device, p, ways[i][0], ways[i][1]);
            expect_same_bits(chunked, whole, n_outputs(p), "attention");
            free(chunked);
        }
        free(whole);
    }
}

/* Two threads take the spans of a few rows in waves of 4,096 positions. On cuda, spans grow from
 * there on. */
TEST_ON_KERNELS(attention, has_the_same_bits_when_spans_go_in_several_waves) {
    const struct problem p = {1, 1, 32, 32, false, false, 256, {4400, 4100}, 0};
    float *walked = solve(device, &p, 600, 1), *split = solve(device, &p, 27, 2);
    expect_same_bits(split, walked, n_outputs(&p), "attention");
    free(walked);
    free(split);
}

TEST_ON_DEVICES(attention, values_beyond_the_range_of_f16_stay_finite) {
    const struct problem p = {2, 1, 32, 32, false, false, 32, {20, 3}, 1e6f};
    float *y = solve(device, &p, 20, 1);
    size_t n_finite = 0;
    for (size_t i = 0; i < n_outputs(&p); i++) n_finite += isfinite(y[i]) != 0;
    cr_expect_eq(n_finite, n_outputs(&p));
    free(y);
}
