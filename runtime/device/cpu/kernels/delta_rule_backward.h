// The gradients of the gated delta rule, in the terms of delta_rule.h.
//
// A pass forwards leaves each chunk's state in the workspace, and its updates where the values' gradients will go. A
// pass backwards then carries the state's gradient. The gradient of g[t] is the sum, over every decay whose exponent
// holds g[t], of that decay times its gradient: its share. No share is added only to be taken off again, so the tiny
// gradient of a strong decay stays accurate.
#pragma once

#include "runtime/device/cpu/kernels/delta_rule.h"

typedef struct {
    DeltaScratch forward;
    DeltaState d_state, state_t; // the latter is the state or its gradient, transposed
    ChunkRows d_out, d_queries, d_keys;
    ChunkRows d_sides; // of the right-hand sides of the updates' equations
    ChunkSquare d_scores, d_overlaps;
    float start_shares[DELTA_CHUNK], end_shares[DELTA_CHUNK]; // of from_start and to_end
} DeltaGradients;
_Static_assert(sizeof(DeltaGradients) <= CPU_SCRATCH_BYTES, "a thread's scratch holds a chunk and its gradients");

// The workspace is [value heads, rows] of the terms of the rates' gradients, then [value heads, slots] of states.
static float *rate_terms(const DeltaRule *op, int64_t head) {
    return op->workspace + head * op->rows;
}

static SmallMatrix saved_state(const DeltaChunk *chunk) {
    const DeltaRule *op = chunk->op;
    int64_t slot = (int64_t)chunk->head * (op->rows / DELTA_CHUNK) + chunk->row / DELTA_CHUNK - 1;
    return small_matrix(rate_terms(op, op->heads.value) + slot * op->heads.key_size * op->heads.value_size,
                        op->heads.key_size, op->heads.value_size, op->heads.value_size);
}

static void replay_chunk(const DeltaChunk *chunk, const DeltaRuleBackward *op) {
    if (!chunk->first)
        scale_matrix(saved_state(chunk), like_state(chunk, chunk->scratch->state), 1);
    prepare_keys(chunk);
    find_updates(chunk);
    if (!chunk->last) {
        scale_matrix(chunk_part(chunk, op->d_qkv, DELTA_VALUES), like_values(chunk, chunk->scratch->updates), 1);
        advance_state(chunk);
    }
}

// The last chunk's keys and updates are still in scratch.
static void reload_chunk(const DeltaChunk *chunk, const DeltaRuleBackward *op, DeltaGradients *gradients) {
    if (!chunk->last) {
        prepare_keys(chunk);
        scale_matrix(like_values(chunk, chunk->scratch->updates), chunk_part(chunk, op->d_qkv, DELTA_VALUES), 1);
    }
    prepare_queries(chunk);
    scale_matrix(like_values(chunk, gradients->d_out), chunk_outputs(chunk, op->d_out), output_scale(chunk));
}

// Leaves the gradient of the scores in `d_scores`, and minus that of the overlaps in `d_overlaps`.
static void differentiate_updates(const DeltaChunk *chunk, DeltaGradients *gradients) {
    DeltaScratch *scratch = chunk->scratch;
    SmallMatrix d_sides = like_values(chunk, gradients->d_sides), d_out = like_values(chunk, gradients->d_out);
    if (!chunk->last) {
        multiply_small(d_sides, false, 1, like_keys(chunk, scratch->keys), like_state(chunk, gradients->d_state));
        scale_each_row(d_sides, d_sides, decays_to_end(chunk));
    }
    multiply_triangle(d_sides, !chunk->last, UPPER_TRIANGLE, flipped(like_pairs(chunk, scratch->scores)), d_out);
    solve_lower_transposed(d_sides, like_pairs(chunk, scratch->overlaps));
    transpose_matrix(transposed_tokens(chunk), like_values(chunk, scratch->updates));
    multiply_into_lower(like_pairs(chunk, gradients->d_scores), d_out, transposed_tokens(chunk));
    multiply_into_lower(like_pairs(chunk, gradients->d_overlaps), d_sides, transposed_tokens(chunk));
}

static SmallMatrix transpose_state(SmallMatrix state, DeltaGradients *gradients) {
    SmallMatrix state_t = small_matrix(gradients->state_t, state.columns, state.rows, DELTA_PITCH);
    transpose_matrix(state_t, state);
    return state_t;
}

// Starts `d_keys` with what they do to the next state.
static void differentiate_writing(const DeltaChunk *chunk, DeltaGradients *gradients) {
    SmallMatrix keys = like_keys(chunk, chunk->scratch->keys), d_keys = like_keys(chunk, gradients->d_keys);
    multiply_small(d_keys, false, 1, like_values(chunk, chunk->scratch->updates),
                   transpose_state(like_state(chunk, gradients->d_state), gradients));
    scale_each_row(d_keys, d_keys, decays_to_end(chunk));
    for (int row = 0; row < chunk->tokens; row++)
        gradients->end_shares[row] = dot_floats(matrix_row(keys, row), matrix_row(d_keys, row), keys.columns);
}

// The part of the state that outlasts the chunk.
static void differentiate_lasting(const DeltaChunk *chunk, DeltaGradients *gradients) {
    SmallMatrix state = saved_state(chunk), d_state = like_state(chunk, gradients->d_state);
    scale_matrix(d_state, d_state, chunk->scratch->from_start[chunk->tokens - 1]);
    for (int row = 0; row < state.rows; row++)
        gradients->start_shares[chunk->tokens - 1] +=
            dot_floats(matrix_row(state, row), matrix_row(d_state, row), state.columns);
}

// Of the queries and keys where they read the state, and of the state. Scales `d_out` and `d_sides` into the
// gradients of Q S and K S.
static void differentiate_reading(const DeltaChunk *chunk, DeltaGradients *gradients) {
    DeltaScratch *scratch = chunk->scratch;
    SmallMatrix d_read = like_values(chunk, gradients->d_out), d_recalled = like_values(chunk, gradients->d_sides);
    SmallMatrix queries = like_keys(chunk, scratch->queries), d_queries = like_keys(chunk, gradients->d_queries);
    SmallMatrix keys = like_keys(chunk, scratch->keys), d_state = like_state(chunk, gradients->d_state);
    SmallMatrix d_keys = like_keys(chunk, chunk->last ? gradients->d_keys : scratch->part);
    scale_each_row(d_read, d_read, scratch->from_start);
    for (int row = 0; row < chunk->tokens; row++)
        scale_floats(matrix_row(d_recalled, row), matrix_row(d_recalled, row),
                     -scratch->beta[row] * scratch->from_start[row], d_recalled.columns);
    SmallMatrix state_t = transpose_state(saved_state(chunk), gradients);
    multiply_small(d_queries, false, 1, d_read, state_t);
    multiply_small(d_keys, false, 1, d_recalled, state_t);
    for (int row = 0; row < chunk->tokens; row++) {
        gradients->start_shares[row] += dot_floats(matrix_row(queries, row), matrix_row(d_queries, row), keys.columns) +
                                        dot_floats(matrix_row(keys, row), matrix_row(d_keys, row), keys.columns);
        if (!chunk->last)
            add_scaled_floats(gradients->d_keys + row * DELTA_PITCH, matrix_row(d_keys, row), 1, keys.columns);
    }
    multiply_small(d_state, !chunk->last, 1, flipped(queries), d_read);
    multiply_small(d_state, true, 1, flipped(keys), d_recalled);
}

// Adds a row's shares to those of the rows below it, in `end_shares`, and gives the sum of the columns before it.
INLINE float add_pair_shares(DeltaGradients *gradients, int row) {
    const DeltaScratch *scratch = &gradients->forward;
    Vector total = splat(0);
    for (int i = 0, at = row * DELTA_CHUNK; i < row; i += LANES, at += LANES) {
        Vector shares = load(gradients->end_shares + i) + load(gradients->d_scores + at) * load(scratch->scores + at) -
                        load(gradients->d_overlaps + at) * load(scratch->overlaps + at);
        store(gradients->end_shares + i, shares);
        total += keep_some(shares, row - i, 0);
    }
    return sum_lanes(total);
}

// An update is proportional to its own beta, so beta's gradient times beta is on the diagonal of `d_overlaps`.
static void differentiate_gates(const DeltaChunk *chunk, const DeltaRuleBackward *op, DeltaGradients *gradients) {
    const float *gates = op->forward.gates;
    float *d_gates = op->d_gates, rate = decay_rate(chunk), later_start_shares = 0;
    for (int token = chunk->tokens - 1; token >= 0; token--) {
        later_start_shares += gradients->start_shares[token];
        float d_g = later_start_shares + add_pair_shares(gradients, token), x = softplus_input(chunk, token);
        int64_t at = gate_index(chunk, token);
        d_gates[at] = gradients->d_overlaps[token * DELTA_CHUNK + token] * logistic(-gates[at]);
        d_gates[at + op->forward.heads.value] = -rate * logistic(x) * d_g;
        rate_terms(chunk->op, chunk->head)[chunk->row + token] = chunk->scratch->g[token] * d_g;
    }
}

// Of the queries and keys where they meet within the chunk.
static void differentiate_pairs(const DeltaChunk *chunk, DeltaGradients *gradients) {
    DeltaScratch *scratch = chunk->scratch;
    for (int row = 0; row < chunk->tokens; row++) {
        decay_pairs(chunk, gradients->d_scores, row, row + 1, 1);
        decay_pairs(chunk, gradients->d_overlaps, row, row, -scratch->beta[row]);
    }
    SmallMatrix d_scores = like_pairs(chunk, gradients->d_scores),
                d_overlaps = like_pairs(chunk, gradients->d_overlaps);
    SmallMatrix keys = like_keys(chunk, scratch->keys), d_keys = like_keys(chunk, gradients->d_keys);
    multiply_triangle(like_keys(chunk, gradients->d_queries), !chunk->first, LOWER_TRIANGLE, d_scores, keys);
    multiply_triangle(d_keys, !chunk->first || !chunk->last, LOWER_TRIANGLE, d_overlaps, keys);
    multiply_triangle(d_keys, true, UPPER_TRIANGLE, flipped(d_overlaps), keys);
    multiply_triangle(d_keys, true, UPPER_TRIANGLE, flipped(d_scores), like_keys(chunk, scratch->queries));
}

// The first value head of a key head overwrites its gradients, and the others add to them.
static void differentiate_unit_rows(const DeltaChunk *chunk, SmallMatrix d_in, ChunkRows d_units, const ChunkRows units,
                                    const float *factors) {
    bool accumulate = chunk->head % (chunk->op->heads.value / chunk->op->heads.key) > 0;
    for (int row = 0; row < d_in.rows; row++) {
        const float *unit = units + row * DELTA_PITCH;
        float *d_unit = d_units + row * DELTA_PITCH;
        add_scaled_floats(d_unit, unit, -dot_floats(d_unit, unit, d_in.columns), d_in.columns);
        if (accumulate)
            add_scaled_floats(matrix_row(d_in, row), d_unit, factors[row], d_in.columns);
        else
            scale_floats(matrix_row(d_in, row), d_unit, factors[row], d_in.columns);
    }
}

// A last chunk's `d_state` is zero, and is never read.
static void differentiate_chunk(const DeltaChunk *chunk, const DeltaRuleBackward *op, DeltaGradients *gradients) {
    DeltaScratch *scratch = chunk->scratch;
    reload_chunk(chunk, op, gradients);
    differentiate_updates(chunk, gradients);
    scale_each_row(chunk_part(chunk, op->d_qkv, DELTA_VALUES), like_values(chunk, gradients->d_sides), scratch->beta);
    memset(gradients->start_shares, 0, sizeof gradients->start_shares);
    memset(gradients->end_shares, 0, sizeof gradients->end_shares);
    if (!chunk->last)
        differentiate_writing(chunk, gradients);
    if (!chunk->first && !chunk->last)
        differentiate_lasting(chunk, gradients);
    if (!chunk->first)
        differentiate_reading(chunk, gradients);
    differentiate_gates(chunk, op, gradients);
    differentiate_pairs(chunk, gradients);
    differentiate_unit_rows(chunk, chunk_part(chunk, op->d_qkv, DELTA_QUERIES), gradients->d_queries, scratch->queries,
                            scratch->query_factors);
    differentiate_unit_rows(chunk, chunk_part(chunk, op->d_qkv, DELTA_KEYS), gradients->d_keys, scratch->keys,
                            scratch->key_factors);
}

static void differentiate_delta_head(const DeltaRuleBackward *op, DeltaGradients *gradients, int64_t example,
                                     int head) {
    int chunks = chunk_count(&op->forward, example);
    for (int number = 0; number < chunks; number++) {
        DeltaChunk chunk = locate_chunk(&op->forward, &gradients->forward, example, head, number);
        replay_chunk(&chunk, op);
        pulse_advance();
    }
    for (int number = chunks - 1; number >= 0; number--) {
        DeltaChunk chunk = locate_chunk(&op->forward, &gradients->forward, example, head, number);
        differentiate_chunk(&chunk, op, gradients);
        pulse_advance();
    }
}

// A group is one example's key head, with the value heads that use it.
static void differentiate_delta_groups(const void *context, Span span) {
    const DeltaRuleBackward *op = context;
    DeltaHeads heads = op->forward.heads;
    int members = heads.value / heads.key;
    for (int64_t item = span.first * members; item < span.end * members; item++)
        differentiate_delta_head(op, span.scratch, item / heads.value, (int)(item % heads.value));
}

static void sum_decay_gradients(const void *context, Span span) {
    const DeltaRuleBackward *op = context;
    const DeltaRule *forward = &op->forward;
    for (int64_t head = span.first; head < span.end; head++) {
        double of_rate = 0, of_bias = 0;
        for (int64_t row = 0; row < forward->rows; row++) {
            of_rate += rate_terms(forward, head)[row];
            of_bias += ((const float *)op->d_gates)[row * forward->gate_stride + forward->heads.value + head];
        }
        if (op->log_rate_grad)
            op->log_rate_grad[head] += (float)of_rate;
        if (op->step_bias_grad)
            op->step_bias_grad[head] += (float)of_bias;
    }
}

static void delta_rule_backward(Backend *backend, const DeltaRuleBackward *op) {
    const DeltaRule *forward = &op->forward;
    cpu_run(backend, differentiate_delta_groups, op, (int64_t)forward->examples * forward->heads.key,
            3 * delta_head_cost(forward) * (forward->heads.value / forward->heads.key));
    if (op->log_rate_grad || op->step_bias_grad)
        cpu_run(backend, sum_decay_gradients, op, forward->heads.value, (int64_t)forward->rows * LINE);
}
