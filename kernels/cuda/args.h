/* args.h: all that the host and the kernels must agree on. Each kernel takes one struct.
 *
 * A launch depends only on the padded shape of a step, so that it can be replayed. Whatever else
 * varies is read from the step_view, and blocks that it leaves without work return at once. */
#ifndef KERNELS_CUDA_ARGS_H
#define KERNELS_CUDA_ARGS_H

#include "kernels/batch.h"
#include "kernels/cuda/packed.h"
#include "kernels/kv_type.h"
#include "kernels/pieces.h"

/* The last two are for kernels that give each warp a job of its own. */
enum { WARP = 32, ROW_WARPS = 4, ROW_THREADS = ROW_WARPS * WARP };

/* ---- Tensors ---- */

struct floats {
    float *at;
    int stride;
};

/* A matmul's input is F16, divided by INPUT_UNIT, so that the rare huge activations of real models
 * fit. Its rows are padded with zeros to whole steps. */
#define INPUT_UNIT 16.0f
struct halves {
    uint16_t *at;
    int stride;
};

/* ---- The step ---- */

/* Queries of one sequence and KV head, numbered row by row: (row, head within the group). */
struct attention_item {
    int32_t first_row, position, pages_at; /* the sequence's */
    int32_t first_query, n_queries;
    int32_t span, n_spans, first_slot; /* if spread: this item's span, and where all are merged */
};

/* Rows of one sequence that Gated DeltaNet takes at once, under fast_prefill. */
struct delta_chunk {
    int32_t first_row, n_rows;
};

/* A sequence that is cut into such chunks. */
struct delta_scan {
    int32_t seq, first_chunk;
};

/* The batch, on the device. */
struct step_view {
    int32_t n_rows, n_seqs, n_samples, n_spread, n_wide, n_walked, n_aliases, first_row;
    const int32_t *tokens, *positions, *row_seqs, *blocks, *sources, *aliases;
    const struct batch_seq *seqs;
    const struct batch_store *stores;
    const struct batch_sample *samples;
    const struct batch_edit *edits;
    const uint32_t *masks;
    const struct attention_item *spread, *wide, *walked;
    const struct delta_chunk *chunks;
    const struct delta_scan *scans;
};

struct pool_view {
    char *base;
    size_t block_bytes;
    int page_tokens;
};

/* ---- Rows ---- */

enum { NORM_THREADS = 256 };

struct embed_args {
    const struct step_view *step;
    struct floats y;
    struct strips table;
    int width, first_token;
};

struct norm_args {
    const struct step_view *step;
    struct halves y;
    struct floats x;
    const float *gain;
    int width;
    float eps;
};

struct join_args {
    struct norm_args embedded; /* the first half */
    struct floats hidden;
    const float *final_gain, *hidden_gain;
};

struct copy_args {
    const struct step_view *step;
    struct strips to, from;
    int first_position, first_token; /* that their first rows stand for */
};

struct expand_args {
    struct halves y; /* of plain F16 */
    struct strips w;
    int first_strip;
};

enum gate_kind { GATE_NONE, GATE_RELU2, GATE_SWIGLU };

struct gate_args {
    const struct step_view *step;
    struct halves y;
    struct floats plain; /* in y's place, if that is NULL */
    struct floats x;
    int width, rows_each; /* the latter for each of the step's rows */
    enum gate_kind kind;
    float scale;
};

/* ---- Experts ---- */

enum { ROUTE_THREADS = 256, ROUTE_ROWS = ROUTE_THREADS / WARP };

/* Some picks of one expert: order[first] and those that follow it. */
struct routed_band {
    int32_t expert, first, n_rows;
};

/* Row t's picks are numbered from t * n_used on. */
struct picks {
    int32_t *experts; /* among those held; -1 for another shard's */
    float *weights;
    int32_t *order; /* the picks' numbers, by expert */
    struct routed_band *bands;
    int32_t *n_bands;
    int n_experts, n_used;
    struct stretch held;
};

struct route_args {
    const struct step_view *step;
    struct picks picks;
    struct floats scores;
    const float *bias;
    bool sigmoid, normalised;
    float scale;
    int band_rows;
    unsigned *arrivals;
};

struct mix_args {
    const struct step_view *step;
    struct picks picks;
    struct floats y, outputs, scores, shared;
    struct halves input; /* in y's place, if that is NULL */
    int width;
};

/* ---- Matmul ---- */

enum { TILE_STRIPS = 8, TILE_OUTPUTS = TILE_STRIPS * STRIP_ROWS, MATMUL_SEGMENTS = 4 };
enum matmul_end { END_STORE, END_ADD, END_SWIGLU };

/* A block takes 16, 32, 64 or 128 rows of input. */
#define MATMUL_THREADS(rows) ((rows) == 128 ? 256 : 128)
#define MATMUL_STAGES(rows, form) ((rows) > 32 || (form) == 16 ? 3 : FORM_BITS(form) == 8 ? 4 : 5)
#define MATMUL_SLOT_BYTES(form) (RECORD_BYTES(form) + (MAY_HAVE_SECOND(form) ? TABLE_BYTES : 0))
#define MATMUL_STAGE_BYTES(rows, form)                                                             \
    (TILE_STRIPS * MATMUL_SLOT_BYTES(form) + (rows)*2 * STEP_COLS)
#define MATMUL_SHARED_BYTES(rows, form) (MATMUL_STAGES(rows, form) * MATMUL_STAGE_BYTES(rows, form))

/* matmul_deep takes 16 rows, and weights of 8 bits. */
enum { DEEP_STAGES = 6, DEEP_SHARED_BYTES = DEEP_STAGES * MATMUL_STAGE_BYTES(16, 8) };

struct matmul_segment {
    struct strips w;
    int first_tile, first_output;
};

struct matmul_args {
    const struct step_view *step;
    struct halves x;
    int first_sample, max_samples; /* if the latter is not 0, x's sampled rows are the input */

    /* If there are picks, a band is one of theirs, and a segment's n_rows are one expert's. A pick
     * reads the row of x that is its number / picks_per_input, and writes the row of its number. */
    struct picks picks;
    int picks_per_input;

    struct matmul_segment segments[MATMUL_SEGMENTS];
    int n_segments, split_steps;
    float *partials; /* for splits that go to different blocks */
    unsigned *arrivals;

    enum matmul_end end;
    const float *bias;
    struct floats y;
    struct halves gated; /* in y's place under END_SWIGLU */
};

/* ---- Attention ---- */

enum { KV_TILE = 32, SLOT_EXTRA_FLOATS = 4, WIDE_BLOCKS_PER_SM = 2 };

/* A wide item has four heads of a token and of 16 drafts. Many more would not fit the smallest
 * GPUs' shared memory. */
enum { SPREAD_QUERIES = 16, WIDE_QUERIES = 68, WALKED_QUERIES = 64 };

/* `size` is 64, 128 or 256: the head size, rounded up. */
#define ATTENTION_THREADS(size, queries)                                                           \
    ((queries) == SPREAD_QUERIES ? 128 : ((queries) + 15) / 16 * ((size) == 256 ? 2 : 1) * WARP)
#define ATTENTION_STAGES(size) ((size) == 256 ? 2 : (size) == 128 ? 3 : 4)
#define SPREAD_BLOCKS_PER_SM(size) ((size) == 256 ? 3 : 4)

/* In shared memory, rows of F16 come first: the queries, and under KV_Q8_0 the tile in use. Wide
 * items count that tile as one of their stages. */
#define ATTENTION_RING(size, queries, type)                                                        \
    (ATTENTION_STAGES(size) - ((type) == KV_Q8_0 && (queries) == WIDE_QUERIES))
#define ATTENTION_F16_ROWS(queries, type) ((queries) + ((type) == KV_Q8_0 ? 2 * KV_TILE : 0))
#define ATTENTION_STAGE_BYTES(size, type) (2 * KV_TILE * KV_BYTES(type, size))
#define ATTENTION_SHARED_BYTES(size, queries, type)                                                \
    (ATTENTION_F16_ROWS(queries, type) * 2 * (size) +                                              \
     ATTENTION_RING(size, queries, type) * ATTENTION_STAGE_BYTES(size, type))

/* Positions fall into spans: 32 of 4 tiles, and then 16 for each doubling of the context. */
PORTABLE int span_first_tile(int span) {
    return span < 32 ? 4 * span : (16 + span % 16) << (span / 16 + 1);
}

struct heads {
    int n_heads, n_kv_heads, head_size, query_stride;
    size_t page_offset;
};

struct angle_args {
    const struct step_view *step;
    struct floats angles;
    const float *frequencies;
    int n_frequencies;
};

struct rope_args {
    const struct step_view *step;
    struct pool_view pool;
    struct heads heads;
    struct floats qkv, angles;
    const float *q_gain, *k_gain;
    enum kv_type kv_type;
    int n_rotary;
    float eps;
};

struct attention_args {
    const struct step_view *step;
    struct pool_view pool;
    struct heads heads;
    struct halves y;
    struct floats qkv;
    float scale; /* of a score, to the base 2 */
    float *slots;
    unsigned *arrivals;
};

/* ---- Recurrent ---- */

enum { CONV_THREADS = 256, CONV_MAX_TAPS = 4, SLAB_COLS = 32, SLAB_THREADS = 4 * SLAB_COLS };

enum { CHUNK_ROWS = 32, CHUNK_THREADS = 128, CHUNKED_MAX_HEAD = 128, CHUNKED_LEAST_ROWS = 64 };

/* What a chunk takes for keys of n_items in all, and for each head. */
#define CHUNK_KEY_BYTES(n_items) (2 * CHUNK_ROWS * 4 * (n_items))
#define CHUNK_HEAD_BYTES (2 * CHUNK_ROWS * 4 * (CHUNK_ROWS + 1))
#define SCAN_SHARED_BYTES(size)                                                                    \
    (2 * (CHUNK_KEY_BYTES(size) + CHUNK_HEAD_BYTES) + 3 * CHUNK_ROWS * 4 * SLAB_COLS)

/* Whether a sequence goes by chunks, if any does. A log holds single rows, and each snapshot ends a
 * chunk early. */
PORTABLE bool is_chunked(const struct batch_seq *seq) {
    return !seq->n_fold && !seq->n_logged &&
           seq->n_rows >= CHUNKED_LEAST_ROWS * (1 + seq->n_stores);
}

/* The chunk that starts at a sequence's new row `row`, if a snapshot is next due after `due`. */
PORTABLE struct delta_chunk chunk_from(const struct batch_seq *seq, int row, int due) {
    const int n_left = min_int(due, seq->n_rows) - row;
    const struct delta_chunk chunk = {seq->first_row + row, min_int(n_left, CHUNK_ROWS)};
    return chunk;
}

struct conv_args {
    const struct step_view *step;
    struct pool_view pool;
    struct floats y, x;
    struct halves gated; /* in y's place, for a gated convolution */
    const float *taps, *bias;
    int n_channels, n_taps;
    struct pieces window, log;
};

struct delta_args {
    const struct step_view *step;
    struct pool_view pool;
    struct halves y;
    struct floats recalled, qkv, gates;
    const float *decay_rate, *decay_bias, *gain;
    int n_heads, n_key_heads, head_size;
    bool keys_cycle;
    bool has_scan; /* which takes the sequences that is_chunked picks */
    float eps;
    struct pieces heads, log;
    void *chunk_keys, *chunk_heads; /* from delta_chunk to delta_scan */
};

enum { MAMBA_SLAB = 16, MAMBA_THREADS = 8 * MAMBA_SLAB };

struct mamba_args {
    const struct step_view *step;
    struct pool_view pool;
    struct halves y;
    struct floats outputs, vbc, gates;
    struct floats mean_squares; /* one column, or NULL: see struct mamba */
    const float *decay_rate, *step_bias, *skip, *gain;
    int n_heads, head_size, n_groups, state_size;
    float eps;
    struct pieces heads, log;
};

/* ---- Between ranks ---- */

struct reduce_args {
    const struct step_view *step;
    struct floats y, part, gathered;
    int n_gathered_rows, n_shards, width; /* the first from each shard */
    int n_sharing_norm;
    bool replaces;
};

struct keep_args {
    const struct step_view *step;
    struct floats y, x;
    int width;
};

struct stamp_args {
    uint64_t *total_ns;
    bool is_end;
};

/* ---- Sampling ---- */

enum { SAMPLE_MAX_THREADS = 1024 };

struct sample_result {
    struct batch_result result;
    uint32_t elapsed_ns;
};

struct candidate {
    int32_t token;
    float logit;
};

struct sample_args {
    const struct step_view *step;
    struct sample_result *results;
    struct floats logits;
    float *unedited; /* these two have the stride of the logits */
    struct candidate *candidates;
    int first_sample, n_tokens;
};

#endif
