// The gated delta rule, in the terms of delta_chunk.cuh.
#include "runtime/device/cuda/delta_chunk.cuh"

static DEVICE void measure_rows(const Matrix &vectors, float *norms) {
    Floats<PATCH_ROWS> squares = {};
#pragma unroll 1
    for (int column = 0; column < vectors.columns; column += SIDE) {
        auto part = Patch<SIDE>::of(vectors.from(0, column));
        part.add_row_dots(squares, part);
    }
    Patch<SIDE>::finish_rows(squares, vectors.rows, [&](int row, float sum) { norms[row] = rsqrtf(sum + 1e-6F); });
}

static DEVICE void read_gates(const ChunkView &chunk, int token) {
    float x = chunk.softplus_input(token);
    chunk.fact(BETA)[token] = logistic(chunk.beta_input(token));
    chunk.fact(LOG_DECAY)[token] = -chunk.rate() * (x > 20 ? x : log1pf(expf(x)));
}

static DEVICE void find_factors(const ChunkView &chunk, const PairTiles &tiles, int token) {
    float from_start = expf(chunk.fact(LOG_DECAY)[0] + tiles.exponents[token][0]);
    float key_norm = chunk.fact(KEY_NORM)[token];
    chunk.fact(FROM_START)[token] = from_start;
    chunk.fact(READING)[token] = chunk.fact(QUERY_NORM)[token] * chunk.problem.query_scale * from_start;
    chunk.fact(RECALLING)[token] = -key_norm * chunk.fact(BETA)[token] * from_start;
    chunk.fact(WRITING)[token] = key_norm * expf(tiles.exponents[chunk.tokens() - 1][token]);
}

// Writes inverse(I + overlaps). A thread finds a column, from the top down.
static DEVICE void invert(const Patch<SIDE> &overlaps, const Matrix &inverse, Slabs &slabs) {
    __syncthreads();
    overlaps.spread(slabs.first);
    __syncthreads();
    int column = threadIdx.x;
    if (column >= inverse.columns)
        return;
    for (int row = 0; row < inverse.rows; row++) {
        float element = row == column ? 1 : 0;
#pragma unroll 8
        for (int above = 0; above < row; above++)
            element -= slabs.first[row][above] * slabs.second[above][column];
        slabs.second[row][column] = element;
        inverse.write(row, column, element);
    }
}

// All that needs no state.
static __global__ __launch_bounds__(THREADS, 2) void prepare_chunks(DeltaProblem problem) {
    PairTiles &tiles = *shared_memory<PairTiles>();
    ChunkView chunk = find_chunk(problem, blockIdx.y);
    if (chunk.tokens() <= 0)
        return;
    Matrix queries = chunk.queries(problem.op.qkv), keys = chunk.keys(problem.op.qkv);
    bool has_token = int(threadIdx.x) < chunk.tokens();
    if (has_token)
        read_gates(chunk, threadIdx.x);
    measure_rows(queries, chunk.fact(QUERY_NORM));
    measure_rows(keys, chunk.fact(KEY_NORM));
    __syncthreads();
    tiles.sum_exponents(chunk);
    Patch<SIDE> scores = {}, overlaps = {};
    add_product<SECOND_FLIPPED>(scores, queries, keys);
    if (has_token)
        find_factors(chunk, tiles, threadIdx.x);
    tiles.weigh(scores, chunk, SCORES);
    scores.write(chunk.scores());
    add_product<SECOND_FLIPPED>(overlaps, keys, keys);
    tiles.weigh(overlaps, chunk, OVERLAPS);
    invert(overlaps, chunk.inverse(), tiles.slabs);
}

static DEVICE void find_updates(const ChunkView &chunk, int column) {
    Matrix updates = chunk.updates(VALUE).from(0, column);
    auto sides = Patch<STATE_SLICE>::of(chunk.values(chunk.problem.op.qkv).times(chunk.fact(BETA)).from(0, column));
    add_product(sides, chunk.recalling(), chunk.state(VALUE).from(0, column));
    sides.write(updates);
    Patch<STATE_SLICE> solved = {};
    add_product(solved, chunk.inverse(), updates);
    solved.write(updates);
}

static DEVICE void advance_state(const ChunkView &chunk, int column) {
    Matrix next = chunk.next().state(VALUE);
#pragma unroll 1
    for (int row = 0; row < next.rows; row += SIDE) {
        auto state = Patch<STATE_SLICE>::of(chunk.state(VALUE).from(row, column));
        state.scale(chunk.lasting());
        add_product<FIRST_FLIPPED>(state, chunk.writing().from(0, row), chunk.updates(VALUE).from(0, column));
        state.write(next.from(row, column));
    }
}

static __global__ __launch_bounds__(THREADS, 2) void carry_states(DeltaProblem problem) {
    for (ChunkView chunk = first_chunk(problem, blockIdx.x, blockIdx.y); chunk.row < chunk.end; chunk.row += SIDE) {
        find_updates(chunk, blockIdx.z * STATE_SLICE);
        advance_state(chunk, blockIdx.z * STATE_SLICE);
    }
}

static __global__ __launch_bounds__(THREADS, 2) void read_states(DeltaProblem problem) {
    ChunkView chunk = find_chunk(problem, blockIdx.y);
    if (chunk.tokens() <= 0)
        return;
#pragma unroll 1
    for (int column = 0; column < problem.op.heads.value_size; column += SIDE) {
        Patch<SIDE> out = {};
        add_product(out, chunk.reading(), chunk.state(VALUE).from(0, column));
        add_product(out, chunk.scores(), chunk.updates(VALUE).from(0, column));
        out.write(chunk.outputs(problem.op.out).from(0, column));
    }
}

void launch_delta_states(const Launcher *on, const DeltaRule *op) {
    DeltaProblem problem(on, *op);
    launch(on, prepare_chunks, problem.chunk_blocks(problem.op.heads.value), THREADS, sizeof(PairTiles), problem);
    launch(on, carry_states, problem.slice_blocks(), THREADS, sizeof(Slabs), problem);
}

void launch_delta_rule(const Launcher *on, const DeltaRule *op) {
    DeltaProblem problem(on, *op);
    launch_delta_states(on, op);
    launch(on, read_states, problem.chunk_blocks(op->heads.value), THREADS, sizeof(Slabs), problem);
}
