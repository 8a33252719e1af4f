// The gradients of the gated delta rule, in the terms of delta_chunk.cuh.
//
// The gradient of g[t] is the sum of the shares of every decay whose exponent holds g[t]. No share is added only to be
// taken off again, so the tiny gradient of a strong decay stays accurate.
#include "runtime/device/cuda/columns.cuh"
#include "runtime/device/cuda/delta_chunk.cuh"

struct GradientTensors {
    void *d_qkv, *d_gates;
    const void *d_out;
};

// In order, from an example's end

// What is kept as the updates' gradient is that of the right-hand sides of their equations.
static DEVICE void differentiate_updates(const ChunkView &chunk, const GradientTensors &to, int column) {
    Matrix kept = chunk.updates(GRADIENT).from(0, column);
    Patch<STATE_SLICE> d_updates = {}, d_sides = {};
    add_product<FIRST_FLIPPED>(d_updates, chunk.scores(), chunk.outputs(to.d_out).from(0, column));
    add_product(d_updates, chunk.writing(), chunk.next().state(GRADIENT).from(0, column));
    d_updates.write(kept);
    add_product<FIRST_FLIPPED>(d_sides, chunk.inverse(), kept);
    d_sides.write(kept);
    d_sides.scale_rows(chunk.fact(BETA), chunk.tokens());
    d_sides.write(chunk.values(to.d_qkv).from(0, column));
}

static DEVICE void differentiate_state(const ChunkView &chunk, const GradientTensors &to, int column) {
    Matrix kept = chunk.state(GRADIENT);
#pragma unroll 1
    for (int row = 0; row < kept.rows; row += SIDE) {
        auto d_state = Patch<STATE_SLICE>::of(chunk.next().state(GRADIENT).from(row, column));
        d_state.scale(chunk.lasting());
        add_product<FIRST_FLIPPED>(d_state, chunk.reading().from(0, row), chunk.outputs(to.d_out).from(0, column));
        add_product<FIRST_FLIPPED>(d_state, chunk.recalling().from(0, row), chunk.updates(GRADIENT).from(0, column));
        d_state.write(kept.from(row, column));
    }
}

static __global__ __launch_bounds__(THREADS, 2) void carry_gradients(DeltaProblem problem, GradientTensors to) {
    ChunkView chunk = first_chunk(problem, blockIdx.x, blockIdx.y);
    for (chunk.row += (chunk.end - chunk.start - 1) / SIDE * SIDE; chunk.row >= chunk.start; chunk.row -= SIDE) {
        differentiate_updates(chunk, to, blockIdx.z * STATE_SLICE);
        differentiate_state(chunk, to, blockIdx.z * STATE_SLICE);
    }
}

// Pairs of tokens

// An update is proportional to its own beta, so beta's gradient times beta is on the diagonal of d_sides U'.
static DEVICE void differentiate_beta(const ChunkView &chunk, const GradientTensors &to, const Patch<SIDE> &pairs) {
    static_assert(Patch<SIDE>::N == PATCH_ROWS);
#pragma unroll
    for (int i = 0; i < pairs.SIZE; i += PATCH_ROWS + 1)
        if (int token = pairs.row(i); token == pairs.column(i) && token < chunk.tokens())
            store_element(chunk.problem.type, to.d_gates, chunk.gate_index(token),
                          pairs.values[i] * logistic(-chunk.beta_input(token)));
}

// A product of two keys is the same either way round.
static DEVICE void write_symmetric(const Patch<SIDE> &lower, const Matrix &to) {
#pragma unroll
    for (int i = 0; i < lower.SIZE; i++)
        if (lower.column(i) <= lower.row(i)) {
            to.write(lower.row(i), lower.column(i), lower.values[i]);
            to.write(lower.column(i), lower.row(i), lower.values[i]);
        }
}

// Token t gets the shares in rows from t on and columns before t. They take the place of the exponents.
// Its other shares start at zero.
static DEVICE void sum_pair_shares(const ChunkView &chunk, const Patch<SIDE> &shares, PairTiles &tiles) {
    int token = threadIdx.x, tokens = chunk.tokens();
    __syncthreads();
    shares.spread(tiles.exponents);
    __syncthreads();
    float below = 0, before = 0;
    for (int row = tokens - 1; row > token; row--)
        tiles.exponents[row][token] = below += tiles.exponents[row][token];
    __syncthreads();
    if (token >= tokens)
        return;
    for (int column = 0; column < token; column++)
        before += tiles.exponents[token][column];
    chunk.fact(PAIR_SHARES)[token] = before;
    chunk.fact(READING_SHARE)[token] = chunk.fact(RECALLING_SHARE)[token] = chunk.fact(WRITING_SHARE)[token] = 0;
}

// Replaces the scores with the gradient of Q K', and the inverse with that of K K', for Q and K as they are stored.
static __global__ __launch_bounds__(THREADS, 2) void differentiate_pairs(DeltaProblem problem, GradientTensors to) {
    PairTiles &tiles = *shared_memory<PairTiles>();
    ChunkView chunk = find_chunk(problem, blockIdx.y);
    if (chunk.tokens() <= 0)
        return;
    tiles.sum_exponents(chunk);
    Patch<SIDE> d_overlaps = {}, shares = {}, d_scores = {};
    add_product<SECOND_FLIPPED>(d_overlaps, chunk.updates(GRADIENT), chunk.updates(VALUE));
    differentiate_beta(chunk, to, d_overlaps);
    d_overlaps.scale(-1);
    tiles.weigh(d_overlaps, chunk, OVERLAPS);
    write_symmetric(d_overlaps, chunk.inverse());
    add_product<SECOND_FLIPPED>(shares, chunk.keys(problem.op.qkv), chunk.keys(problem.op.qkv));
    for (int i = 0; i < shares.SIZE; i++)
        shares.values[i] *= d_overlaps.values[i];
    add_product<SECOND_FLIPPED>(d_scores, chunk.outputs(to.d_out), chunk.updates(VALUE));
    auto scores = Patch<SIDE>::of(chunk.scores());
    for (int i = 0; i < shares.SIZE; i++)
        shares.values[i] += d_scores.values[i] * scores.values[i];
    tiles.weigh(d_scores, chunk, SCORES);
    d_scores.write(chunk.scores());
    sum_pair_shares(chunk, shares, tiles);
}

// Queries and keys. A block has one or the other, of one key head.

static DEVICE bool has_keys() {
    return blockIdx.z == 1;
}

static DEVICE Matrix own_vectors(const ChunkView &chunk, const void *qkv) {
    return has_keys() ? chunk.keys(qkv) : chunk.queries(qkv);
}

// Adds SIDE columns of the gradient of vectors that met `state`, times the given factors, and notes their shares.
// `other` is what stood on the state's other side.
static DEVICE void add_through_state(Patch<SIDE> &sums, const ChunkView &chunk, int column, const Matrix &other,
                                     const Matrix &state, TokenFact factors, TokenFact share) {
    if (state.rows == 0)
        return;
    Patch<SIDE> part = {};
    add_product<SECOND_FLIPPED>(part, other, state.from(column, 0));
    part.scale_rows(chunk.fact(factors), chunk.tokens());
    Floats<PATCH_ROWS> dots = {};
    part.add_row_dots(dots, Patch<SIDE>::of(own_vectors(chunk, chunk.problem.op.qkv).from(0, column)));
    float *shares = chunk.fact(share);
    part.finish_rows(dots, chunk.tokens(), [&](int row, float dot) { shares[row] += dot; });
    for (int i = 0; i < sums.SIZE; i++)
        sums.values[i] += part.values[i];
}

// What one value head gives SIDE columns, with the norms taken as constants.
static DEVICE void add_member(Patch<SIDE> &sums, const ChunkView &chunk, const GradientTensors &to, int column) {
    const void *qkv = chunk.problem.op.qkv;
    bool keys = has_keys();
    add_through_state(sums, chunk, column, keys ? chunk.updates(GRADIENT) : chunk.outputs(to.d_out), chunk.state(VALUE),
                      keys ? RECALLING : READING, keys ? RECALLING_SHARE : READING_SHARE);
    add_product(sums, keys ? chunk.inverse() : chunk.scores(), chunk.keys(qkv).from(0, column));
    if (!keys)
        return;
    add_through_state(sums, chunk, column, chunk.updates(VALUE), chunk.next().state(GRADIENT), WRITING, WRITING_SHARE);
    add_product<FIRST_FLIPPED>(sums, chunk.scores(), chunk.queries(qkv).from(0, column));
}

// The norms' gradient removes what lies along each vector.
static DEVICE void differentiate_norms(Patch<SIDE> (&halves)[2], const ChunkView &chunk, void *d_qkv) {
    Matrix units = own_vectors(chunk, chunk.problem.op.qkv).times(chunk.fact(has_keys() ? KEY_NORM : QUERY_NORM));
    Patch<SIDE> directions[2] = {Patch<SIDE>::of(units), Patch<SIDE>::of(units.from(0, SIDE))};
    Floats<PATCH_ROWS> along = {};
    for (int half = 0; half < 2; half++)
        halves[half].add_row_dots(along, directions[half]);
    along = Patch<SIDE>::sum_rows(along);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        for (int i = 0; i < Patch<SIDE>::SIZE; i++)
            halves[half].values[i] -= along[i / Patch<SIDE>::N] * directions[half].values[i];
        halves[half].write(own_vectors(chunk, d_qkv).from(0, half * SIDE));
    }
}

// The upper half of the columns waits here for the lower one, since registers do not hold both during a product.
struct VectorTiles {
    Slabs slabs;
    float parked[Patch<SIDE>::SIZE][THREADS];
};

static __global__ __launch_bounds__(THREADS, 2) void differentiate_vectors(DeltaProblem problem, GradientTensors to) {
    VectorTiles &tiles = *shared_memory<VectorTiles>();
    int members = problem.op.heads.value / problem.op.heads.key;
    ChunkView chunk = find_chunk(problem, blockIdx.y * members);
    if (chunk.tokens() <= 0)
        return;
    Patch<SIDE> halves[2] = {};
#pragma unroll 1
    for (int column = problem.op.heads.key_size > SIDE ? SIDE : 0; column >= 0; column -= SIDE) {
        for (int i = 0; i < Patch<SIDE>::SIZE; i++)
            tiles.parked[i][threadIdx.x] = halves[0].values[i];
        halves[0] = {};
#pragma unroll 1
        for (ChunkView member = chunk; member.head < chunk.head + members; member.head++)
            add_member(halves[0], member, to, column);
    }
    for (int i = 0; i < Patch<SIDE>::SIZE; i++)
        halves[1].values[i] = tiles.parked[i][threadIdx.x];
    differentiate_norms(halves, chunk, to.d_qkv);
}

// Decays

static DEVICE float lasting_share(const ChunkView &chunk) {
    Matrix state = chunk.state(VALUE), d_next = chunk.next().state(GRADIENT);
    if (state.rows == 0 || d_next.rows == 0)
        return 0;
    float dot = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < state.rows * state.columns; i += THREADS)
        dot += static_cast<const float *>(state.array)[i] * static_cast<const float *>(d_next.array)[i];
    return chunk.lasting() * reduce_block(dot, Add(), 0);
}

static __global__ __launch_bounds__(THREADS) void differentiate_decays(DeltaProblem problem, GradientTensors to) {
    ChunkView chunk = find_chunk(problem, blockIdx.y);
    if (chunk.tokens() <= 0)
        return;
    float d_g = lasting_share(chunk);
    int token = threadIdx.x;
    if (token >= chunk.tokens())
        return;
    d_g += chunk.fact(PAIR_SHARES)[token];
    for (int other = 0; other < chunk.tokens(); other++)
        d_g += other < token ? chunk.fact(WRITING_SHARE)[other]
                             : chunk.fact(READING_SHARE)[other] + chunk.fact(RECALLING_SHARE)[other];
    float d_a = -chunk.rate() * logistic(chunk.softplus_input(token)) * d_g;
    store_element(problem.type, to.d_gates, chunk.gate_index(token) + problem.op.heads.value, d_a);
    chunk.fact(RATE_TERM)[token] = chunk.fact(LOG_DECAY)[token] * d_g;
    chunk.fact(BIAS_TERM)[token] = d_a;
}

struct DecayTerms {
    using P = Pack<float, 1>;
    static constexpr int SUMS = 2;
    DeltaProblem problem;

    DEVICE void add_row(P::Values (&totals)[SUMS], int row, int head) const {
        totals[0][0] += problem.fact(RATE_TERM, head)[row];
        totals[1][0] += problem.fact(BIAS_TERM, head)[row];
    }
};

void launch_delta_rule_backward(const Launcher *on, const DeltaRuleBackward *op) {
    DeltaProblem problem(on, op->forward);
    GradientTensors to = {op->d_qkv, op->d_gates, op->d_out};
    DeltaHeads heads = op->forward.heads;
    launch(on, carry_gradients, problem.slice_blocks(), THREADS, sizeof(Slabs), problem, to);
    launch(on, differentiate_pairs, problem.chunk_blocks(heads.value), THREADS, sizeof(PairTiles), problem, to);
    launch(on, differentiate_vectors, problem.chunk_blocks(heads.key, 2), THREADS, sizeof(VectorTiles), problem, to);
    launch(on, differentiate_decays, problem.chunk_blocks(heads.value), THREADS, REDUCTION_BYTES, problem, to);
    columns::add_sums(on, DecayTerms{problem}, {op->log_rate_grad, op->step_bias_grad}, op->forward.rows, heads.value);
}
