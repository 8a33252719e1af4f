// The gradients of attention, from scores that are computed again tile by tile.
#pragma once

#include "runtime/common/base/pulse.h"
#include "runtime/device/cpu/kernels/attention.h"

// Which gradients a pass computes. "Keys" includes the values.
typedef enum { OF_QUERIES = 1, OF_KEYS = 2 } Gradients;

static void load_gradients(ScoreBlock *block, const AttentionBackward *op) {
    AttentionScratch *scratch = block->scratch;
    const float *d_out = (const float *)op->d_out + query_offset(block, block->out_stride);
    const float *out = (const float *)op->forward.out + query_offset(block, block->out_stride);
    load_queries(block);
    copy_padded(scratch->queries, block->padded_size,
                (const float *)op->forward.qkv + query_offset(block, block->stride), block->stride, block->queries,
                block->size);
    copy_padded(scratch->d_out, block->padded_size, d_out, block->out_stride, block->queries, block->size);
    transpose_padded(scratch->d_out_t, BLOCK, scratch->d_out, block->padded_size, block->queries, block->size);
    for (int query = 0; query < block->queries; query++) {
        Vector dot = splat(0);
        for (int i = 0; i < block->size; i += LANES)
            dot = multiply_add(load(scratch->d_out + query * block->padded_size + i),
                               load_some(out + query * block->out_stride + i, block->size - i), dot);
        scratch->row_dots[query] = sum_lanes(dot);
        scratch->log_sum_exp[query] = op->forward.log_sum_exp[statistic_index(block, query)];
    }
}

// Leaves the weights that the forward pass used in `scores`, and the gradient of the unscaled scores in `d_scores`.
static void differentiate_softmax(const ScoreBlock *block) {
    AttentionScratch *scratch = block->scratch;
    for (int query = 0; query < block->queries; query += LANES) {
        Vector log_sum_exp = load(scratch->log_sum_exp + query), row_dot = load(scratch->row_dots + query);
        Interval keys = keys_seen_by(block, (Interval){query, query + LANES});
        zero_unseen(block, scratch->scores + query, keys);
        zero_unseen(block, scratch->d_scores + query, keys);
        for (int key = keys.first; key < keys.end; key++) {
            float *score = scratch->scores + key * BLOCK + query, *d_score = scratch->d_scores + key * BLOCK + query;
            Vector weight = exponential(load(score) - log_sum_exp), factor = splat(1);
            if (block->mask.threshold)
                factor = dropout_factors(scratch->mask_rows + query, block->mask, block->first_key + key);
            store(score, weight * factor);
            store(d_score, weight * multiply_add(load(d_score), factor, -row_dot) * block->op->scale);
        }
    }
}

// to[key, :] += the sum over queries of weights[key, query] * rows[query, :]
static void add_over_queries(const ScoreBlock *block, float *to, const float *weights, const float *rows) {
    for (int key = 0, step = rows_at_once(block); key < block->keys; key += step) {
        Interval keys = interval_within(key, key + step, block->keys), queries = queries_seeing(block, keys);
        multiply_cached(&(Product){.out = to + key * block->key_stride,
                                   .out_stride = block->key_stride,
                                   .addend = to + key * block->key_stride,
                                   .addend_stride = block->key_stride,
                                   .a = weights + key * BLOCK + queries.first,
                                   .a_row_stride = BLOCK,
                                   .a_depth_stride = 1,
                                   .b = rows + queries.first * block->padded_size,
                                   .b_stride = block->padded_size,
                                   .rows = keys.end - key,
                                   .columns = block->size,
                                   .depth = queries.end - queries.first,
                                   .alpha = 1});
    }
}

// Shaped like a block's keys_values.
static float *key_gradients(const AttentionBackward *op) {
    return op->forward.whole.keys_values ? op->d_keys_values : op->d_qkv;
}

// Works through the tiles that the block sees among positions first_key .. end_key.
static void differentiate_block(ScoreBlock *block, const AttentionBackward *op, int first_key, int end_key,
                                Gradients wanted) {
    AttentionScratch *scratch = block->scratch;
    first_key = (int)max_i64(first_key, first_visible_tile(block));
    end_key = (int)min_i64(end_key, block->end_key);
    if (block->queries <= 0 || first_key >= end_key)
        return;
    load_gradients(block, op);
    clear_results(block);
    for (int key = first_key; key < end_key; key += BLOCK) {
        score_tile(block, key);
        multiply_by_queries(block, scratch->d_scores, block->value_at, scratch->d_out_t, 1);
        differentiate_softmax(block);
        if (wanted & OF_QUERIES)
            add_over_keys(block, scratch->d_scores, block->key_at);
        if (wanted & OF_KEYS) {
            float *rows = key_gradients(op) + key * block->key_stride;
            add_over_queries(block, rows + block->key_at, scratch->d_scores, scratch->queries);
            add_over_queries(block, rows + block->value_at, scratch->scores, scratch->d_out);
        }
    }
    float *d_queries = (float *)op->d_qkv + query_offset(block, block->stride);
    if (wanted & OF_QUERIES)
        for (int query = 0; query < block->queries; query++)
            scale_result(block, d_queries + query * block->stride, query, 1);
}

// A group is one example's key head, with the query heads that use it.
static void differentiate_group(const AttentionBackward *op, AttentionScratch *scratch, int64_t group, int first_key,
                                int end_key, Gradients wanted) {
    const Attention *forward = &op->forward;
    int64_t example = group / forward->heads.key_value;
    int members = forward->heads.query / forward->heads.key_value, length = example_length(forward, example);
    int first_head = (int)(group % forward->heads.key_value) * members;
    ScoreBlock block = locate_block(forward, scratch, example, first_head, 0);
    for (int key = first_key; key < end_key && key < length; key++) {
        float *row = key_gradients(op) + key * block.key_stride;
        memset(row + block.key_at, 0, (size_t)block.size * sizeof *row);
        memset(row + block.value_at, 0, (size_t)block.size * sizeof *row);
    }
    for (int head = first_head; head < first_head + members; head++)
        for (int row = 0; row < example_rows(forward, example); row += BLOCK) {
            block = locate_block(forward, scratch, example, head, row);
            differentiate_block(&block, op, first_key, end_key, wanted);
            pulse_advance();
        }
}

static void differentiate_groups(const void *context, Span span) {
    for (int64_t group = span.first; group < span.end; group++)
        differentiate_group(context, span.scratch, group, 0, INT32_MAX, OF_QUERIES | OF_KEYS);
}

static void differentiate_keys(const void *context, Span span) {
    const AttentionBackward *op = context;
    int64_t tiles = blocks_per_example(&op->forward);
    for (int64_t item = span.first; item < span.end; item++) {
        int first_key = (int)(item % tiles) * BLOCK;
        differentiate_group(op, span.scratch, item / tiles, first_key, first_key + BLOCK, OF_KEYS);
    }
}

static void differentiate_queries(const void *context, Span span) {
    const AttentionBackward *op = context;
    for (int64_t item = span.first; item < span.end; item++) {
        ScoreBlock block = query_block(&op->forward, span.scratch, item);
        differentiate_block(&block, op, 0, INT32_MAX, OF_QUERIES);
    }
}

// Whether the largest group is at most one and a half times a thread's share of the pairs of queries and keys.
static bool groups_busy_threads(const Attention *op, int threads) {
    int64_t largest = 0, total = 0;
    for (int example = 0; example < op->examples; example++) {
        int64_t rows = example_rows(op, example), pairs = rows * (example_length(op, example) - rows / 2);
        largest = max_i64(largest, pairs);
        total += pairs * op->heads.key_value;
    }
    return 2 * largest * threads <= 3 * total;
}

// Where groups would leave threads idle, two finer passes each compute the scores. Both ways add the same terms in
// the same order.
static void attention_backward(Backend *backend, const AttentionBackward *op) {
    const Attention *forward = &op->forward;
    int64_t groups = (int64_t)forward->examples * forward->heads.key_value, tiles = blocks_per_example(forward);
    int64_t tile_cost = 2 * block_cost(forward) * (forward->heads.query / forward->heads.key_value);
    if (groups_busy_threads(forward, cpu_of(backend)->threads)) {
        cpu_run(backend, differentiate_groups, op, groups, tiles * tile_cost);
        return;
    }
    cpu_run(backend, differentiate_keys, op, groups * tiles, tile_cost);
    cpu_run(backend, differentiate_queries, op, query_block_count(forward), 2 * block_cost(forward));
}
