// Attention in tiles, keeping only a running softmax. Tiles that the mask hides are never computed.
//
// Scores are held as [key, query], so that each lane follows one query and no sum runs across lanes.
#pragma once

#include <float.h>

#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/kernels/masks.h"
#include "runtime/device/cpu/kernels/tile.h"

// Queries in a block, and keys in a tile.
enum { BLOCK = 64 };

// Names in _t are [head size, BLOCK]; the other matrices of a head are [BLOCK, padded head size]. So a small head uses
// the start of each, without gaps.
typedef struct {
    float queries_t[MAX_HEAD_SIZE * BLOCK], d_out_t[MAX_HEAD_SIZE * BLOCK], result_t[MAX_HEAD_SIZE * BLOCK];
    float queries[BLOCK * MAX_HEAD_SIZE], d_out[BLOCK * MAX_HEAD_SIZE];
    float keys[BLOCK * MAX_HEAD_SIZE], values[BLOCK * MAX_HEAD_SIZE];
    float scores[BLOCK * BLOCK], d_scores[BLOCK * BLOCK];
    float peaks[BLOCK], totals[BLOCK], log_sum_exp[BLOCK], row_dots[BLOCK];
    uint64_t mask_rows[BLOCK];
} AttentionScratch;
_Static_assert(sizeof(AttentionScratch) <= CPU_SCRATCH_BYTES, "a thread's scratch holds a block");

// One head's view of a block of queries and of the tile of keys in hand. Positions count from the example's start.
typedef struct {
    const Attention *op;
    AttentionScratch *scratch;
    int64_t start;                    // the example's first row
    int64_t stride, out_stride;       // of qkv, and of out
    int64_t key_column, value_column; // in qkv
    int head, size, padded_size;
    int first_query, queries, first_key, keys;
    int end_key; // none of the queries sees a key from here on
    Mask mask;
} ScoreBlock;

static int example_length(const Attention *op, int64_t example) {
    return op->starts[example + 1] - op->starts[example];
}

static ScoreBlock locate_block(const Attention *op, AttentionScratch *scratch, int64_t example, int head,
                               int first_query) {
    Heads heads = op->heads;
    int64_t key_head = heads.query + head / (heads.query / heads.key_value);
    int length = example_length(op, example), queries = (int)min_i64(BLOCK, length - first_query);
    return (ScoreBlock){.op = op,
                        .scratch = scratch,
                        .start = op->starts[example],
                        .stride = heads_width(heads),
                        .out_stride = heads.query * heads.size,
                        .key_column = key_head * heads.size,
                        .value_column = (key_head + heads.key_value) * heads.size,
                        .head = head,
                        .size = heads.size,
                        .padded_size = (int)round_up(heads.size, LANES),
                        .first_query = first_query,
                        .queries = queries,
                        .end_key = op->bidirectional ? length : first_query + queries};
}

// Where the block's queries begin in a matrix with this stride.
static int64_t query_offset(const ScoreBlock *block, int64_t stride) {
    return (block->start + block->first_query) * stride + block->head * block->size;
}

static int64_t statistic_index(const ScoreBlock *block, int query) {
    return (block->start + block->first_query + query) * block->op->heads.query + block->head;
}

static void load_queries(ScoreBlock *block) {
    transpose_padded(block->scratch->queries_t, BLOCK,
                     (const float *)block->op->qkv + query_offset(block, block->stride), block->stride, block->queries,
                     block->size);
    for (int query = 0; query < block->queries; query++) {
        block->mask = mask_of(&block->op->dropout, block->start + block->first_query + query, block->head);
        block->scratch->mask_rows[query] = block->mask.row;
    }
}

static int first_visible_tile(const ScoreBlock *block) {
    return block->op->window ? (int)max_i64(0, block->first_query - block->op->window + 1) / BLOCK * BLOCK : 0;
}

// to[key, query] = alpha * rows[key, :] . columns_t[:, query]
static void multiply_by_queries(const ScoreBlock *block, float *to, const float *rows, const float *columns_t,
                                float alpha) {
    multiply_cached(&(Product){.out = to,
                               .out_stride = BLOCK,
                               .a = rows,
                               .a_row_stride = block->padded_size,
                               .a_depth_stride = 1,
                               .b = columns_t,
                               .b_stride = BLOCK,
                               .rows = block->keys,
                               .columns = (int)round_up(block->queries, LANES),
                               .depth = block->size,
                               .alpha = alpha});
}

// result_t[:, query] += the sum over keys of rows[key, :] * weights[key, query]
static void add_over_keys(const ScoreBlock *block, const float *rows, const float *weights) {
    multiply_cached(&(Product){.out = block->scratch->result_t,
                               .out_stride = BLOCK,
                               .addend = block->scratch->result_t,
                               .addend_stride = BLOCK,
                               .a = rows,
                               .a_row_stride = 1,
                               .a_depth_stride = block->padded_size,
                               .b = weights,
                               .b_stride = BLOCK,
                               .rows = block->size,
                               .columns = (int)round_up(block->queries, LANES),
                               .depth = block->keys,
                               .alpha = 1});
}

static void hide_scores(const ScoreBlock *block) {
    int window = block->op->window ? block->op->window : INT32_MAX;
    if (block->op->bidirectional ||
        (block->first_key < block->first_query && block->first_query + BLOCK - block->first_key <= window))
        return;
    for (int key = 0; key < block->keys; key++)
        for (int query = 0; query < block->queries; query += LANES) {
            float *scores = block->scratch->scores + key * BLOCK + query;
            Integers distance = lane_numbers() + (block->first_query + query - block->first_key - key);
            store(scores, choose((distance >= 0) & (distance < window), load(scores), splat(-INFINITY)));
        }
}

// Copies a tile's keys and values, whose rows lie too far apart to stay in the nearest cache, and scores them.
static void score_tile(ScoreBlock *block, int first_key) {
    AttentionScratch *scratch = block->scratch;
    block->first_key = first_key;
    block->keys = (int)min_i64(BLOCK, block->end_key - first_key);
    const float *rows = (const float *)block->op->qkv + (block->start + first_key) * block->stride;
    copy_padded(scratch->keys, block->padded_size, rows + block->key_column, block->stride, block->keys, block->size);
    copy_padded(scratch->values, block->padded_size, rows + block->value_column, block->stride, block->keys,
                block->size);
    multiply_by_queries(block, scratch->scores, scratch->keys, scratch->queries_t, block->op->scale);
    hide_scores(block);
}

static void scale_results(const ScoreBlock *block, int query, Vector factor) {
    for (int i = 0; i < block->size; i++) {
        float *result = block->scratch->result_t + i * BLOCK + query;
        store(result, load(result) * factor);
    }
}

// Turns scores into weights relative to each query's highest score so far, and rescales what came before.
static void advance_softmax(const ScoreBlock *block) {
    AttentionScratch *scratch = block->scratch;
    for (int query = 0; query < block->queries; query += LANES) {
        float *scores = scratch->scores + query;
        Vector before = load(scratch->peaks + query), peak = before, total = splat(0);
        for (int key = 0; key < block->keys; key++)
            peak = larger(load(scores + key * BLOCK), peak);
        for (int key = 0; key < block->keys; key++) {
            Vector weight = exponential(load(scores + key * BLOCK) - peak);
            total += weight;
            if (block->mask.threshold)
                weight *= dropout_factors(scratch->mask_rows + query, block->mask, block->first_key + key);
            store(scores + key * BLOCK, weight);
        }
        Vector shrink = exponential(before - peak);
        store(scratch->peaks + query, peak);
        store(scratch->totals + query, multiply_add(load(scratch->totals + query), shrink, total));
        scale_results(block, query, shrink);
    }
}

// Transposes the results back, by way of `queries`, into rows that need no padding.
static void write_results(const ScoreBlock *block, float *to, int64_t stride) {
    float *rows = block->scratch->queries;
    transpose_padded(rows, block->padded_size, block->scratch->result_t, BLOCK, block->size, block->queries);
    for (int query = 0; query < block->queries; query++)
        for (int i = 0; i < block->size; i += LANES)
            store_some(to + query * stride + i, load(rows + query * block->padded_size + i), block->size - i);
}

static void attend_block(ScoreBlock *block) {
    AttentionScratch *scratch = block->scratch;
    load_queries(block);
    memset(scratch->result_t, 0, (size_t)block->size * BLOCK * sizeof(float));
    for (int query = 0; query < BLOCK; query++) {
        scratch->peaks[query] = -FLT_MAX; // finite, since a window can hide a whole tile from a query
        scratch->totals[query] = 0;
    }
    for (int key = first_visible_tile(block); key < block->end_key; key += BLOCK) {
        score_tile(block, key);
        advance_softmax(block);
        add_over_keys(block, scratch->values, scratch->scores);
    }
    for (int query = 0; query < block->queries; query += LANES)
        scale_results(block, query, 1 / load(scratch->totals + query));
    write_results(block, (float *)block->op->out + query_offset(block, block->out_stride), block->out_stride);
    for (int query = 0; query < block->queries; query++)
        block->op->log_sum_exp[statistic_index(block, query)] = scratch->peaks[query] + logf(scratch->totals[query]);
}

static int64_t blocks_per_example(const Attention *op) {
    return divide_up(op->longest, BLOCK);
}

static int64_t query_block_count(const Attention *op) {
    return blocks_per_example(op) * op->examples * op->heads.query;
}

static int64_t block_cost(const Attention *op) {
    return min_i64(BLOCK, op->longest) * op->longest * divide_up(op->heads.size, 8);
}

// Later blocks cost more, so they come first. A block beyond its example's end has no queries.
static ScoreBlock query_block(const Attention *op, AttentionScratch *scratch, int64_t item) {
    int64_t blocks = blocks_per_example(op), head = item / blocks;
    return locate_block(op, scratch, head / op->heads.query, (int)(head % op->heads.query),
                        (int)(blocks - 1 - item % blocks) * BLOCK);
}

static void attend_blocks(const void *context, Span span) {
    for (int64_t item = span.first; item < span.end; item++) {
        ScoreBlock block = query_block(context, span.scratch, item);
        if (block.queries > 0)
            attend_block(&block);
    }
}

static void attention(Backend *backend, const Attention *op) {
    cpu_run(backend, attend_blocks, op, query_block_count(op), block_cost(op));
}
