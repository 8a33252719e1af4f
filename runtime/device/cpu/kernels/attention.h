// Attention in tiles, keeping only a running softmax. What the mask hides is left out, to within a few rows.
//
// Scores are held as [key, query], so that each lane follows one query and no sum runs across lanes. Tiles of keys
// start at multiples of BLOCK, so a query's output does not depend on where its block starts.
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
    float queries_t[MAX_HEAD_SIZE * BLOCK], d_out_t[MAX_HEAD_SIZE * BLOCK];
    float queries[BLOCK * MAX_HEAD_SIZE], d_out[BLOCK * MAX_HEAD_SIZE];
    float tile_rows[BLOCK * MAX_HEAD_SIZE], results[BLOCK * MAX_HEAD_SIZE];
    float scores[BLOCK * BLOCK], d_scores[BLOCK * BLOCK];
    float peaks[BLOCK], totals[BLOCK], log_sum_exp[BLOCK], row_dots[BLOCK];
    uint64_t mask_rows[BLOCK];
} AttentionScratch;
_Static_assert(sizeof(AttentionScratch) <= CPU_SCRATCH_BYTES, "a thread's scratch holds a block");

// One head's view of a block of queries and of the tile of keys in hand. Positions count from the example's start.
typedef struct {
    const Attention *op;
    AttentionScratch *scratch;
    const float *keys_values;               // qkv, or the whole examples'
    int64_t stride, out_stride, key_stride; // of qkv, out and keys_values
    int64_t first_row;                      // of the block's queries
    int64_t key_at, value_at;               // of position 0, in keys_values
    int head, size, padded_size;
    int first_query, queries, first_key, keys;
    int end_key;       // none of the queries sees a key from here on
    int behind, ahead; // how many positions a query sees on each side of its own
    Mask mask;
} ScoreBlock;

static const int32_t *token_starts(const Attention *op) {
    return op->whole.keys_values ? op->whole.starts : op->starts;
}

static int example_length(const Attention *op, int64_t example) {
    return token_starts(op)[example + 1] - token_starts(op)[example];
}

static int example_rows(const Attention *op, int64_t example) {
    return op->starts[example + 1] - op->starts[example];
}

// `row` counts from the example's first.
static ScoreBlock locate_block(const Attention *op, AttentionScratch *scratch, int64_t example, int head, int row) {
    Heads heads = op->heads;
    int64_t first_key_column = op->whole.keys_values ? 0 : heads.query * heads.size;
    int64_t key_stride = first_key_column + 2 * heads.key_value * heads.size;
    int64_t key_at =
        token_starts(op)[example] * key_stride + first_key_column + head / (heads.query / heads.key_value) * heads.size;
    int length = example_length(op, example), first_query = length - example_rows(op, example) + row;
    int queries = (int)min_i64(BLOCK, length - first_query);
    return (ScoreBlock){.op = op,
                        .scratch = scratch,
                        .keys_values = op->whole.keys_values ? op->whole.keys_values : op->qkv,
                        .stride = heads_width(heads),
                        .out_stride = heads.query * heads.size,
                        .key_stride = key_stride,
                        .first_row = op->starts[example] + row,
                        .key_at = key_at,
                        .value_at = key_at + heads.key_value * heads.size,
                        .head = head,
                        .size = heads.size,
                        .padded_size = (int)round_up(heads.size, LANES),
                        .first_query = first_query,
                        .queries = queries,
                        .behind = op->window ? (int)min_i64(op->window - 1, length) : length,
                        .ahead = op->bidirectional ? length : 0,
                        .end_key = op->bidirectional ? length : first_query + queries};
}

// Where the block's queries begin in a matrix with this stride.
static int64_t query_offset(const ScoreBlock *block, int64_t stride) {
    return block->first_row * stride + block->head * block->size;
}

static int64_t statistic_index(const ScoreBlock *block, int query) {
    return (block->first_row + query) * block->op->heads.query + block->head;
}

static void load_queries(ScoreBlock *block) {
    transpose_padded(block->scratch->queries_t, BLOCK,
                     (const float *)block->op->qkv + query_offset(block, block->stride), block->stride, block->queries,
                     block->size);
    for (int query = 0; query < block->queries; query++) {
        block->mask = mask_of(&block->op->dropout, block->first_row + query, block->head);
        block->scratch->mask_rows[query] = block->mask.row;
    }
}

static int first_visible_tile(const ScoreBlock *block) {
    return (int)max_i64(0, block->first_query - block->behind) / BLOCK * BLOCK;
}

// Some of the tile's keys or of the block's queries, counted from its first.
typedef struct {
    int first, end;
} Interval;

static Interval interval_within(int first, int end, int count) {
    first = (int)min_i64(max_i64(first, 0), count);
    return (Interval){first, (int)min_i64(max_i64(end, first), count)};
}

// By any of these queries.
static Interval keys_seen_by(const ScoreBlock *block, Interval queries) {
    int lead = block->first_query - block->first_key;
    return interval_within(queries.first + lead - block->behind, queries.end + lead + block->ahead, block->keys);
}

// Any of these keys.
static Interval queries_seeing(const ScoreBlock *block, Interval keys) {
    int lead = block->first_query - block->first_key;
    return interval_within(keys.first - lead - block->ahead, keys.end - lead + block->behind, block->queries);
}

static bool mask_crosses_tile(const ScoreBlock *block) {
    Interval first = {0, 1};
    return keys_seen_by(block, first).end < block->keys || queries_seeing(block, first).end < block->queries;
}

// The rows of a weighted sum to take at once. A few rows have many hidden terms in common, which are left out.
static int rows_at_once(const ScoreBlock *block) {
    return mask_crosses_tile(block) ? TILE_ROWS : BLOCK;
}

// The tile's keys if `at` is key_at, or its values.
static const float *tile_rows(const ScoreBlock *block, int64_t at) {
    return block->keys_values + at + block->first_key * block->key_stride;
}

// to[key, query] = alpha * tile_rows[key, :] . columns_t[:, query], for each vector of queries in which one sees the
// key. A few rows meet all their queries in turn, so they are read only once, where they lie.
static void multiply_by_queries(const ScoreBlock *block, float *to, int64_t at, const float *columns_t, float alpha) {
    for (int key = 0; key < block->keys; key += TILE_ROWS) {
        Interval keys = interval_within(key, key + TILE_ROWS, block->keys), queries = queries_seeing(block, keys);
        int query = queries.first / LANES * LANES;
        multiply_cached(&(Product){.out = to + key * BLOCK + query,
                                   .out_stride = BLOCK,
                                   .a = tile_rows(block, at) + key * block->key_stride,
                                   .a_row_stride = block->key_stride,
                                   .a_depth_stride = 1,
                                   .b = columns_t + query,
                                   .b_stride = BLOCK,
                                   .rows = keys.end - key,
                                   .columns = (int)round_up(queries.end, LANES) - query,
                                   .depth = block->size,
                                   .alpha = alpha});
    }
}

// results[query, :] += the sum over keys of weights[key, query] * tile_rows[key, :]
// Here the rows are read many times, and lie too far apart to stay in the nearest cache, so they are copied.
static void add_over_keys(const ScoreBlock *block, const float *weights, int64_t at) {
    AttentionScratch *scratch = block->scratch;
    copy_padded(scratch->tile_rows, block->padded_size, tile_rows(block, at), block->key_stride, block->keys,
                block->size);
    for (int query = 0, step = rows_at_once(block); query < block->queries; query += step) {
        Interval queries = interval_within(query, query + step, block->queries), keys = keys_seen_by(block, queries);
        float *results = scratch->results + query * block->padded_size;
        multiply_cached(&(Product){.out = results,
                                   .out_stride = block->padded_size,
                                   .addend = results,
                                   .addend_stride = block->padded_size,
                                   .a = weights + keys.first * BLOCK + query,
                                   .a_row_stride = 1,
                                   .a_depth_stride = BLOCK,
                                   .b = scratch->tile_rows + keys.first * block->padded_size,
                                   .b_stride = block->padded_size,
                                   .rows = queries.end - query,
                                   .columns = block->padded_size,
                                   .depth = keys.end - keys.first,
                                   .alpha = 1});
    }
}

static void hide_scores(const ScoreBlock *block) {
    for (int query = 0; query < block->queries; query += LANES) {
        Interval keys = keys_seen_by(block, (Interval){query, query + LANES});
        for (int key = keys.first; key < keys.end; key++) {
            float *scores = block->scratch->scores + key * BLOCK + query;
            Integers distance = lane_numbers() + (block->first_query + query - block->first_key - key);
            store(scores, choose((distance >= 0) & (distance <= block->behind), load(scores), splat(-INFINITY)));
        }
    }
}

// Each vector of queries gets scores only for the keys that it sees.
static void score_tile(ScoreBlock *block, int first_key) {
    block->first_key = first_key;
    block->keys = (int)min_i64(BLOCK, block->end_key - first_key);
    multiply_by_queries(block, block->scratch->scores, block->key_at, block->scratch->queries_t, block->op->scale);
    if (mask_crosses_tile(block))
        hide_scores(block);
}

// A weighted sum's rows are not cut at vectors, so it may read a vector's weights for keys that it does not see.
static void zero_unseen(const ScoreBlock *block, float *weights, Interval seen) {
    for (int key = 0; key < seen.first; key++)
        store(weights + key * BLOCK, splat(0));
    for (int key = seen.end; key < block->keys; key++)
        store(weights + key * BLOCK, splat(0));
}

static void clear_results(const ScoreBlock *block) {
    memset(block->scratch->results, 0, (size_t)block->padded_size * BLOCK * sizeof(float));
}

// to[:] = factor * results[query, :]
static void scale_result(const ScoreBlock *block, float *to, int query, float factor) {
    const float *result = block->scratch->results + query * block->padded_size;
    for (int i = 0, size = block->size; i < size; i += LANES)
        store_some(to + i, load(result + i) * factor, size - i);
}

// Turns scores into weights relative to each query's highest score so far, and rescales what came before.
static void advance_softmax(const ScoreBlock *block) {
    AttentionScratch *scratch = block->scratch;
    for (int query = 0; query < block->queries; query += LANES) {
        Interval keys = keys_seen_by(block, (Interval){query, query + LANES});
        float *scores = scratch->scores + query;
        Vector before = load(scratch->peaks + query), peak = before, total = splat(0);
        for (int key = keys.first; key < keys.end; key++)
            peak = larger(load(scores + key * BLOCK), peak);
        for (int key = keys.first; key < keys.end; key++) {
            Vector weight = exponential(load(scores + key * BLOCK) - peak);
            total += weight;
            if (block->mask.threshold)
                weight *= dropout_factors(scratch->mask_rows + query, block->mask, block->first_key + key);
            store(scores + key * BLOCK, weight);
        }
        zero_unseen(block, scores, keys);
        Vector shrink = exponential(before - peak);
        store(scratch->peaks + query, peak);
        store(scratch->totals + query, multiply_add(load(scratch->totals + query), shrink, total));
        for (int lane = 0; lane < LANES; lane++)
            scale_result(block, scratch->results + (query + lane) * block->padded_size, query + lane, shrink[lane]);
    }
}

static void attend_block(ScoreBlock *block) {
    AttentionScratch *scratch = block->scratch;
    load_queries(block);
    clear_results(block);
    for (int query = 0; query < BLOCK; query++) {
        scratch->peaks[query] = -FLT_MAX; // finite, since a window can hide a whole tile from a query
        scratch->totals[query] = 0;
    }
    for (int key = first_visible_tile(block); key < block->end_key; key += BLOCK) {
        score_tile(block, key);
        advance_softmax(block);
        add_over_keys(block, scratch->scores, block->value_at);
    }
    float *out = (float *)block->op->out + query_offset(block, block->out_stride);
    for (int query = 0; query < block->queries; query++) {
        scale_result(block, out + query * block->out_stride, query, 1 / scratch->totals[query]);
        block->op->log_sum_exp[statistic_index(block, query)] = scratch->peaks[query] + logf(scratch->totals[query]);
    }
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
