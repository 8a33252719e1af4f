// The gated delta rule, a chunk of tokens at a time.
//
// Token i adds k[i] u[i]' to the state, and u is called its update. In a chunk that begins with the state S:
//   decays[i, j] = exp(g[j + 1] + ... + g[i]) for j <= i
//   from_start[i] = exp(g[0] + ... + g[i]), and to_end is the last row of decays
//   overlaps[i, j] = beta[i] decays[i, j] k[i].k[j] for j < i, and scores[i, j] = decays[i, j] q[i].k[j]
//   (I + overlaps) U = beta (V - from_start K S)
//   out = from_start Q S + scores U
//   the next S = from_start[last] S + K' to_end U
// Each exponent is summed by itself, since a difference of two long sums would lose the small ones.
#pragma once

#include "runtime/common/base/pulse.h"
#include "runtime/device/cpu/base/cpu.h"
#include "runtime/device/cpu/kernels/small_matrix.h"
#include "runtime/device/delta_workspace.h"

// An odd number of cache lines, so that a column is spread over all of the cache's sets.
enum { DELTA_PITCH = MAX_DELTA_HEAD_SIZE + LINE };

typedef float ChunkRows[DELTA_CHUNK * DELTA_PITCH];
typedef float ChunkSquare[DELTA_CHUNK * DELTA_CHUNK];
typedef float DeltaState[MAX_DELTA_HEAD_SIZE * DELTA_PITCH];

typedef struct {
    DeltaState state;
    ChunkRows queries, keys, updates, part;            // queries and keys have unit length
    float tokens_t[MAX_DELTA_HEAD_SIZE * DELTA_CHUNK]; // the keys or the updates, transposed
    ChunkSquare decays, overlaps, scores;
    float query_factors[DELTA_CHUNK], key_factors[DELTA_CHUNK]; // what gave them unit length
    float beta[DELTA_CHUNK], g[DELTA_CHUNK], from_start[DELTA_CHUNK];
} DeltaScratch;

// One value head's view of a chunk.
typedef struct {
    const DeltaRule *op;
    DeltaScratch *scratch;
    int64_t row;
    int head, tokens;
    bool first, last; // in its example
} DeltaChunk;

static int chunk_count(const DeltaRule *op, int64_t example) {
    return (int)divide_up(op->starts[example + 1] - op->starts[example], DELTA_CHUNK);
}

static DeltaChunk locate_chunk(const DeltaRule *op, DeltaScratch *scratch, int64_t example, int head, int number) {
    int64_t row = op->starts[example] + (int64_t)number * DELTA_CHUNK, left = op->starts[example + 1] - row;
    return (DeltaChunk){op, scratch, row, head, (int)min_i64(DELTA_CHUNK, left), number == 0, left <= DELTA_CHUNK};
}

// Views of the operation's tensors

typedef enum { DELTA_QUERIES, DELTA_KEYS, DELTA_VALUES } DeltaPart;

static SmallMatrix chunk_part(const DeltaChunk *chunk, const void *qkv, DeltaPart part) {
    DeltaHeads heads = chunk->op->heads;
    int64_t key_width = heads.key * heads.key_size, stride = 2 * key_width + heads.value * heads.value_size;
    int size = part == DELTA_VALUES ? heads.value_size : heads.key_size;
    int head = part == DELTA_VALUES ? chunk->head : chunk->head / (heads.value / heads.key);
    return small_matrix((float *)qkv + chunk->row * stride + part * key_width + head * size, chunk->tokens, size,
                        stride);
}

static SmallMatrix chunk_outputs(const DeltaChunk *chunk, const void *out) {
    DeltaHeads heads = chunk->op->heads;
    return small_matrix((float *)out + (chunk->row * heads.value + chunk->head) * heads.value_size, chunk->tokens,
                        heads.value_size, heads.value * heads.value_size);
}

// Of a token's b. Its a is `heads.value` further on.
static int64_t gate_index(const DeltaChunk *chunk, int token) {
    return (chunk->row + token) * chunk->op->gate_stride + chunk->head;
}

static float softplus_input(const DeltaChunk *chunk, int token) {
    const DeltaRule *op = chunk->op;
    return ((const float *)op->gates)[gate_index(chunk, token) + op->heads.value] +
           ((const float *)op->step_bias)[chunk->head];
}

static float decay_rate(const DeltaChunk *chunk) {
    return expf(((const float *)chunk->op->log_rate)[chunk->head]);
}

// Views of scratch

static SmallMatrix like_keys(const DeltaChunk *chunk, ChunkRows at) {
    return small_matrix(at, chunk->tokens, chunk->op->heads.key_size, DELTA_PITCH);
}

static SmallMatrix like_values(const DeltaChunk *chunk, ChunkRows at) {
    return small_matrix(at, chunk->tokens, chunk->op->heads.value_size, DELTA_PITCH);
}

static SmallMatrix like_pairs(const DeltaChunk *chunk, ChunkSquare at) {
    return small_matrix(at, chunk->tokens, chunk->tokens, DELTA_CHUNK);
}

static SmallMatrix like_state(const DeltaChunk *chunk, DeltaState at) {
    return small_matrix(at, chunk->op->heads.key_size, chunk->op->heads.value_size, DELTA_PITCH);
}

static SmallMatrix transposed_tokens(const DeltaChunk *chunk) {
    return small_matrix(chunk->scratch->tokens_t, MAX_DELTA_HEAD_SIZE, chunk->tokens, DELTA_CHUNK);
}

static const float *decays_to_end(const DeltaChunk *chunk) {
    return chunk->scratch->decays + (chunk->tokens - 1) * DELTA_CHUNK;
}

// What needs no state

static float logistic(float x) {
    return 1 / (1 + expf(-x));
}

static void load_gates(const DeltaChunk *chunk) {
    DeltaScratch *scratch = chunk->scratch;
    float rate = decay_rate(chunk), total = 0;
    for (int token = 0; token < chunk->tokens; token++) {
        float x = softplus_input(chunk, token);
        scratch->beta[token] = logistic(((const float *)chunk->op->gates)[gate_index(chunk, token)]);
        scratch->g[token] = -rate * (x > 20 ? x : log1pf(expf(x)));
        total += scratch->g[token];
        scratch->from_start[token] = expf(total);
    }
    for (int column = 0; column < chunk->tokens; column += LANES) {
        Vector exponent = splat(0);
        for (int row = column; row < chunk->tokens; row++) {
            exponent += keep_some(splat(scratch->g[row]), row - column, 0);
            store(scratch->decays + row * DELTA_CHUNK + column, exponential(exponent));
        }
    }
}

static void load_unit_rows(SmallMatrix to, float *factors, SmallMatrix from) {
    scale_matrix(to, from, 1);
    for (int row = 0; row < to.rows; row++)
        factors[row] = 1 / sqrtf(dot_floats(matrix_row(to, row), matrix_row(to, row), to.columns) + 1e-6F);
    scale_each_row(to, to, factors);
}

// Multiplies the first `count` pairs of a row by their decays and by `factor`, and clears the rest.
INLINE void decay_pairs(const DeltaChunk *chunk, ChunkSquare pairs, int row, int count, float factor) {
    for (int i = 0, at = row * DELTA_CHUNK; i < chunk->tokens; i += LANES, at += LANES)
        store(pairs + at, keep_some(load(pairs + at) * load(chunk->scratch->decays + at) * factor, count - i, 0));
}

static void prepare_keys(const DeltaChunk *chunk) {
    DeltaScratch *scratch = chunk->scratch;
    SmallMatrix keys = like_keys(chunk, scratch->keys);
    load_gates(chunk);
    load_unit_rows(keys, scratch->key_factors, chunk_part(chunk, chunk->op->qkv, DELTA_KEYS));
    transpose_matrix(transposed_tokens(chunk), keys);
    multiply_into_lower(like_pairs(chunk, scratch->overlaps), keys, transposed_tokens(chunk));
    for (int row = 0; row < chunk->tokens; row++)
        decay_pairs(chunk, scratch->overlaps, row, row, scratch->beta[row]);
}

// Follows `prepare_keys`.
static void prepare_queries(const DeltaChunk *chunk) {
    DeltaScratch *scratch = chunk->scratch;
    SmallMatrix queries = like_keys(chunk, scratch->queries);
    load_unit_rows(queries, scratch->query_factors, chunk_part(chunk, chunk->op->qkv, DELTA_QUERIES));
    multiply_into_lower(like_pairs(chunk, scratch->scores), queries, transposed_tokens(chunk));
    for (int row = 0; row < chunk->tokens; row++)
        decay_pairs(chunk, scratch->scores, row, row + 1, 1);
}

// What needs the state. A first chunk's is zero, and is never read.

static void find_updates(const DeltaChunk *chunk) {
    DeltaScratch *scratch = chunk->scratch;
    SmallMatrix updates = like_values(chunk, scratch->updates), recalled = like_values(chunk, scratch->part);
    scale_each_row(updates, chunk_part(chunk, chunk->op->qkv, DELTA_VALUES), scratch->beta);
    if (!chunk->first) {
        multiply_small(recalled, false, 1, like_keys(chunk, scratch->keys), like_state(chunk, scratch->state));
        for (int row = 0; row < chunk->tokens; row++)
            add_scaled_floats(matrix_row(updates, row), matrix_row(recalled, row),
                              -scratch->beta[row] * scratch->from_start[row], updates.columns);
    }
    solve_lower(updates, like_pairs(chunk, scratch->overlaps));
}

// The queries' scale, which is applied to the outputs instead.
static float output_scale(const DeltaChunk *chunk) {
    return 1 / sqrtf((float)chunk->op->heads.key_size);
}

static void write_chunk_outputs(const DeltaChunk *chunk) {
    DeltaScratch *scratch = chunk->scratch;
    SmallMatrix out = like_values(chunk, scratch->part);
    if (!chunk->first) {
        multiply_small(out, false, 1, like_keys(chunk, scratch->queries), like_state(chunk, scratch->state));
        scale_each_row(out, out, scratch->from_start);
    }
    multiply_triangle(out, !chunk->first, LOWER_TRIANGLE, like_pairs(chunk, scratch->scores),
                      like_values(chunk, scratch->updates));
    scale_matrix(chunk_outputs(chunk, chunk->op->out), out, output_scale(chunk));
}

static void advance_state(const DeltaChunk *chunk) {
    DeltaScratch *scratch = chunk->scratch;
    SmallMatrix state = like_state(chunk, scratch->state), lasting = like_values(chunk, scratch->part);
    if (!chunk->first)
        scale_matrix(state, state, scratch->from_start[chunk->tokens - 1]);
    scale_each_row(lasting, like_values(chunk, scratch->updates), decays_to_end(chunk));
    multiply_small(state, !chunk->first, 1, flipped(like_keys(chunk, scratch->keys)), lasting);
}

static void run_delta_heads(const void *context, Span span) {
    const DeltaRule *op = context;
    for (int64_t item = span.first; item < span.end; item++) {
        int64_t example = item / op->heads.value;
        for (int number = 0; number < chunk_count(op, example); number++) {
            DeltaChunk chunk = locate_chunk(op, span.scratch, example, (int)(item % op->heads.value), number);
            prepare_keys(&chunk);
            prepare_queries(&chunk);
            find_updates(&chunk);
            write_chunk_outputs(&chunk);
            if (!chunk.last) {
                advance_state(&chunk);
                pulse_advance();
            }
        }
    }
}

// Of one value head of an average example.
static int64_t delta_head_cost(const DeltaRule *op) {
    return divide_up(op->rows, op->examples) * (op->heads.key_size + op->heads.value_size) * DELTA_CHUNK / 4;
}

static void delta_rule(Backend *backend, const DeltaRule *op) {
    cpu_run(backend, run_delta_heads, op, (int64_t)op->examples * op->heads.value, delta_head_cost(op));
}
