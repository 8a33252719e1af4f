// A chunk of the gated delta rule, as views of the operation's tensors and of its workspace.
//
// Token i adds k[i] u[i]' to the state, and u is called its update. In a chunk that begins with the state S:
//   decays[i, j] = exp(g[j + 1] + ... + g[i]) for j <= i
//   overlaps[i, j] = beta[i] decays[i, j] k[i].k[j] for j < i, and scores[i, j] = decays[i, j] q[i].k[j]
//   U = inverse(I + overlaps) (beta V + recalling S)
//   out = reading S + scores U
//   the next S = exp(the sum of g) S + writing' U
// where `reading` is the queries, and `recalling` and `writing` are the keys, with a factor for each token.
// Only the updates and the states must be found in order. The rest is done for all chunks at once.
#pragma once

#include "runtime/device/cuda/block_product.cuh"
#include "runtime/device/delta_workspace.h"

using namespace block_product;
static_assert(DELTA_CHUNK == SIDE && MAX_DELTA_HEAD_SIZE == 2 * SIDE);

// The value columns that one block carries through an example.
constexpr int STATE_SLICE = 32;

// What the workspace holds for each token of each value head. A decay's share is its value times its gradient.
enum TokenFact {
    QUERY_NORM, // these two give unit length
    KEY_NORM,
    BETA,
    LOG_DECAY,  // g
    FROM_START, // exp(g[0] + ... + g[i])
    READING,    // the query's norm and scale, times FROM_START
    RECALLING,  // the key's norm, times -beta and FROM_START
    WRITING,    // the key's norm, times decays[last, i]
    READING_SHARE,
    RECALLING_SHARE,
    WRITING_SHARE,
    PAIR_SHARES, // of all the decays[i, j] whose exponent holds this token's g
    RATE_TERM,   // these two are summed into the weights' gradients
    BIAS_TERM,
    TOKEN_FACTS
};
static_assert(int(TOKEN_FACTS) == DELTA_TOKEN_FLOATS);

// The operation, with its workspace laid out. Second elements are for gradients.
struct DeltaProblem {
    DeltaRule op;
    DType type;
    float query_scale;
    float *facts;             // [TOKEN_FACTS, value heads, rows]
    float *inverses, *scores; // [value heads, rows, SIDE]
    float *updates[2];        // [value heads, rows, value_size]
    float *states[2];         // [value heads, slots, key_size, value_size]

    DeltaProblem(const Launcher *on, const DeltaRule &rule)
        : op(rule), type(on->dtype), query_scale(1 / sqrtf(float(rule.heads.key_size))) {
        int64_t tokens = int64_t(op.heads.value) * op.rows, slots = int64_t(op.heads.value) * (op.rows / SIDE);
        facts = op.workspace;
        inverses = facts + tokens * TOKEN_FACTS;
        scores = inverses + tokens * SIDE;
        updates[0] = scores + tokens * SIDE;
        updates[1] = updates[0] + tokens * op.heads.value_size;
        states[0] = updates[1] + tokens * op.heads.value_size;
        states[1] = states[0] + slots * op.heads.key_size * op.heads.value_size;
    }

    DEVICE float *fact(TokenFact which, int head) const {
        return facts + (int64_t(which) * op.heads.value + head) * op.rows;
    }

    // For `find_chunk`.
    dim3 chunk_blocks(int heads, int parts = 1) const {
        return dim3(tile_slots(op.rows, op.examples, SIDE), heads, parts);
    }

    // x is the example, y the value head, and z the slice of its columns.
    dim3 slice_blocks() const {
        return dim3(op.examples, op.heads.value, unsigned(divide_up(op.heads.value_size, STATE_SLICE)));
    }
};

enum Quantity { VALUE, GRADIENT };

struct ChunkView {
    const DeltaProblem &problem;
    int head;       // of values
    int start, end; // the example's rows
    int row;

    // At most zero if there is no such chunk.
    DEVICE int tokens() const {
        return min(SIDE, end - row);
    }

    DEVICE ChunkView next() const {
        return {problem, head, start, end, row + SIDE};
    }

    DEVICE Matrix qkv_part(const void *qkv, int column, int size) const {
        DeltaHeads heads = problem.op.heads;
        int stride = 2 * heads.key * heads.key_size + heads.value * heads.value_size;
        return Matrix::at(qkv, problem.type, int64_t(row) * stride + column, stride, tokens(), size);
    }

    DEVICE Matrix key_part(const void *qkv, int first_head) const {
        DeltaHeads heads = problem.op.heads;
        return qkv_part(qkv, (first_head + head / (heads.value / heads.key)) * heads.key_size, heads.key_size);
    }

    DEVICE Matrix queries(const void *qkv) const {
        return key_part(qkv, 0);
    }

    DEVICE Matrix keys(const void *qkv) const {
        return key_part(qkv, problem.op.heads.key);
    }

    DEVICE Matrix values(const void *qkv) const {
        DeltaHeads heads = problem.op.heads;
        return qkv_part(qkv, 2 * heads.key * heads.key_size + head * heads.value_size, heads.value_size);
    }

    DEVICE Matrix outputs(const void *out) const {
        int heads = problem.op.heads.value, size = problem.op.heads.value_size;
        return Matrix::at(out, problem.type, (int64_t(row) * heads + head) * size, heads * size, tokens(), size);
    }

    DEVICE float *fact(TokenFact which) const {
        return problem.fact(which, head) + row;
    }

    DEVICE Matrix reading() const {
        return queries(problem.op.qkv).times(fact(READING));
    }

    DEVICE Matrix recalling() const {
        return keys(problem.op.qkv).times(fact(RECALLING));
    }

    DEVICE Matrix writing() const {
        return keys(problem.op.qkv).times(fact(WRITING));
    }

    DEVICE Matrix token_rows(float *array, int stride, int columns) const {
        return Matrix::at(array, DTYPE_F32, (int64_t(head) * problem.op.rows + row) * stride, stride, tokens(),
                          columns);
    }

    DEVICE Matrix inverse() const {
        return token_rows(problem.inverses, SIDE, tokens());
    }

    DEVICE Matrix scores() const {
        return token_rows(problem.scores, SIDE, tokens());
    }

    DEVICE Matrix updates(Quantity quantity) const {
        return token_rows(problem.updates[quantity], problem.op.heads.value_size, problem.op.heads.value_size);
    }

    // At the chunk's beginning. Empty at the example's start, where it is zero, and past its end, where nothing needs
    // it.
    DEVICE Matrix state(Quantity quantity) const {
        int rows = problem.op.heads.key_size, columns = problem.op.heads.value_size;
        bool kept = start < row && row < end;
        int64_t slot = kept ? int64_t(head) * (problem.op.rows / SIDE) + row / SIDE - 1 : 0;
        return Matrix::at(problem.states[quantity], DTYPE_F32, slot * rows * columns, columns, kept ? rows : 0,
                          columns);
    }

    // How much of the state outlasts the chunk.
    DEVICE float lasting() const {
        return fact(FROM_START)[tokens() - 1];
    }

    // Of a token's b. Its a is `heads.value` further on.
    DEVICE int64_t gate_index(int token) const {
        return int64_t(row + token) * problem.op.gate_stride + head;
    }

    DEVICE float beta_input(int token) const {
        return load_element(problem.type, problem.op.gates, gate_index(token));
    }

    DEVICE float softplus_input(int token) const {
        return load_element(problem.type, problem.op.gates, gate_index(token) + problem.op.heads.value) +
               load_element(problem.type, problem.op.step_bias, head);
    }

    DEVICE float rate() const {
        return expf(load_element(problem.type, problem.op.log_rate, head));
    }
};

static DEVICE ChunkView first_chunk(const DeltaProblem &problem, int example, int head) {
    int start = problem.op.starts[example];
    return {problem, head, start, problem.op.starts[example + 1], start};
}

static DEVICE ChunkView find_chunk(const DeltaProblem &problem, int head) {
    auto [example, tile] = find_tile<SIDE>(problem.op.starts, problem.op.examples, blockIdx.x);
    ChunkView chunk = first_chunk(problem, example, head);
    chunk.row += tile * SIDE;
    return chunk;
}

// Unlike the activations' sigmoid, it keeps its relative accuracy when it is tiny.
static DEVICE float logistic(float x) {
    return fast_reciprocal(1 + expf(-x));
}

enum Pairing { SCORES, OVERLAPS };

// The shared memory of kernels that work on a chunk's pairs of tokens.
struct PairTiles {
    Slabs slabs;
    float exponents[SIDE][SIDE + 1];

    // A thread sums a column. Each exponent has its own sum, since a difference of two would lose the small ones.
    DEVICE void sum_exponents(const ChunkView &chunk) {
        int column = threadIdx.x, tokens = chunk.tokens();
        const float *g = chunk.fact(LOG_DECAY);
        float sum = 0;
        for (int row = column; row < tokens; row++)
            exponents[row][column] = sum += row > column ? g[row] : 0;
    }

    // Turns the products of queries and keys as they are stored into scores, or the scores' gradients into those of
    // the products. Likewise for keys and keys, and overlaps.
    DEVICE void weigh(Patch<SIDE> &pairs, const ChunkView &chunk, Pairing pairing) const {
        const float *row_norms = chunk.fact(pairing == SCORES ? QUERY_NORM : KEY_NORM);
        const float *key_norms = chunk.fact(KEY_NORM), *beta = chunk.fact(BETA);
#pragma unroll
        for (int i = 0; i < pairs.SIZE; i++) {
            int row = pairs.row(i), column = pairs.column(i);
            if (row < chunk.tokens() && column < row + (pairing == SCORES))
                pairs.values[i] *= expf(exponents[row][column]) * row_norms[row] * key_norms[column] *
                                   (pairing == SCORES ? chunk.problem.query_scale : beta[row]);
            else
                pairs.values[i] = 0;
        }
    }
};
