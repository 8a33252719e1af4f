// Layer and RMS norms, over rows and over heads.
#include "runtime/device/cuda/columns.cuh"

// Each is `offset` plus its stored value, if it has one.
struct OffsetWeights {
    const void *stored;
    float offset;

    template <class P> DEVICE typename P::Values load(int column) const {
        auto values = stored ? P::load(stored, column) : typename P::Values{};
        for (int i = 0; i < P::SIZE; i++)
            values[i] += offset;
        return values;
    }
};

// Over rows. A block takes a row. Each thread keeps its first pack in registers, which covers all but very wide rows,
// and reads any others again.

template <class P> static __global__ __launch_bounds__(MOST_THREADS) void norm(Norm op) {
    using Values = typename P::Values;
    int row = blockIdx.x, first = threadIdx.x * P::SIZE, step = blockDim.x * P::SIZE;
    int64_t start = int64_t(row) * op.width;

    Values kept = {};
    float total = 0;
    for (int column = first; column < op.width; column += step) {
        Values x = P::load(op.residual, start + column);
        if (op.branch) {
            Values branch = dropped(P::load(op.branch, start + column), op.dropout, row, column);
            for (int i = 0; i < P::SIZE; i++)
                x[i] += branch[i];
            P::store(op.sum, start + column, x);
            x = P::rounded(x);
        }
        for (int i = 0; i < P::SIZE; i++)
            total += x[i];
        if (column == first)
            kept = x;
    }
    const void *input = op.branch ? op.sum : op.residual;
    float mean = op.kind == NORM_LAYER ? reduce_block(total, Add(), 0) / op.width : 0;

    float squares = 0;
    for (int column = first; column < op.width; column += step) {
        Values x = column == first ? kept : P::load(input, start + column);
        for (int i = 0; i < P::SIZE; i++)
            squares += (x[i] - mean) * (x[i] - mean);
    }
    float reciprocal = rsqrtf(reduce_block(squares, Add(), 1) / op.width + op.epsilon);
    if (threadIdx.x == 0) {
        op.stats[2 * int64_t(row)] = mean;
        op.stats[2 * int64_t(row) + 1] = reciprocal;
    }

    for (int column = first; column < op.width; column += step) {
        Values x = column == first ? kept : P::load(input, start + column);
        Values weight = OffsetWeights{op.weight, op.weight_offset}.load<P>(column);
        Values bias = op.bias ? P::load(op.bias, column) : Values{};
        for (int i = 0; i < P::SIZE; i++)
            x[i] = (x[i] - mean) * reciprocal * weight[i] + bias[i];
        P::store(op.out, start + column, x);
    }
}

void launch_norm(const Launcher *on, const Norm *op) {
    with_pack(on, op->width, {op->out, op->sum, op->residual, op->branch, op->weight, op->bias}, [&](auto pack) {
        launch(on, norm<decltype(pack)>, op->rows, threads_for_row(op->width / pack.SIZE), 2 * REDUCTION_BYTES, *op);
    });
}

// A pack of the normalized input, and of the gradient with respect to it.
template <class P> struct Normalized { typename P::Values value, gradient; };

template <class P>
static DEVICE Normalized<P> load_normalized(const void *input, const void *d_out, int64_t index, OffsetWeights weights,
                                            int column, float mean, float reciprocal) {
    Normalized<P> pack = {P::load(input, index), P::load(d_out, index)};
    auto weight = weights.load<P>(column);
    for (int i = 0; i < P::SIZE; i++) {
        pack.value[i] = (pack.value[i] - mean) * reciprocal;
        pack.gradient[i] *= weight[i];
    }
    return pack;
}

template <class P> static __global__ __launch_bounds__(MOST_THREADS) void norm_backward(NormBackward op) {
    using Values = typename P::Values;
    int row = blockIdx.x, first = threadIdx.x * P::SIZE, step = blockDim.x * P::SIZE;
    int64_t start = int64_t(row) * op.width;
    float mean = op.stats[2 * int64_t(row)], reciprocal = op.stats[2 * int64_t(row) + 1];
    auto load = [&](int column) {
        return load_normalized<P>(op.input, op.d_out, start + column, {op.weight, op.weight_offset}, column, mean,
                                  reciprocal);
    };

    Normalized<P> kept = {};
    float2 totals = {0, 0};
    for (int column = first; column < op.width; column += step) {
        Normalized<P> x = load(column);
        for (int i = 0; i < P::SIZE; i++) {
            totals.x += x.gradient[i];
            totals.y += x.gradient[i] * x.value[i];
        }
        if (column == first)
            kept = x;
    }
    totals = reduce_block(totals, Add(), 0);
    float shift = op.kind == NORM_LAYER ? totals.x / op.width : 0, stretch = totals.y / op.width;

    for (int column = first; column < op.width; column += step) {
        Normalized<P> x = column == first ? kept : load(column);
        Values d_input = op.accumulate ? P::load(op.d_residual, start + column) : Values{};
        for (int i = 0; i < P::SIZE; i++)
            d_input[i] += (x.gradient[i] - shift - x.value[i] * stretch) * reciprocal;
        P::store(op.d_residual, start + column, d_input);
        if (op.d_branch)
            P::store(op.d_branch, start + column, dropped(P::rounded(d_input), op.dropout, row, column));
    }
}

template <class Packing> struct NormTerms {
    using P = Packing;
    static constexpr int SUMS = 2; // the weight's gradient, and the bias's
    NormBackward op;

    DEVICE void add_row(typename P::Values (&totals)[SUMS], int row, int column) const {
        int64_t index = int64_t(row) * op.width + column;
        float mean = op.stats[2 * int64_t(row)], reciprocal = op.stats[2 * int64_t(row) + 1];
        auto x = P::load(op.input, index), d_out = P::load(op.d_out, index);
        for (int i = 0; i < P::SIZE; i++) {
            totals[0][i] += d_out[i] * ((x[i] - mean) * reciprocal);
            totals[1][i] += d_out[i];
        }
    }
};

// The weights' gradients come first, because the rest may overwrite `d_out`.
void launch_norm_backward(const Launcher *on, const NormBackward *op) {
    with_pack(on, op->width, {op->d_residual, op->d_branch, op->d_out, op->input, op->weight}, [&](auto pack) {
        using P = decltype(pack);
        columns::add_sums(on, NormTerms<P>{*op}, {op->weight_grad, op->bias_grad}, op->rows, op->width);
        launch(on, norm_backward<P>, op->rows, threads_for_row(op->width / P::SIZE), REDUCTION_BYTES, *op);
    });
}

// Over heads. A group of lanes takes one head of one token.

constexpr int HEAD_LANES = 8, HEAD_THREADS = 128;

struct HeadPlace {
    bool normalized;
    int size;            // 0 past the last token, whose lanes must still take part in shuffles
    int64_t start, stat; // indices into qkv and stats
    OffsetWeights weights;
};

static HOST_AND_DEVICE int all_heads(const HeadNorm &op) {
    return op.heads.query + 2 * op.heads.key_value;
}

// Blocks cover the first `covered` heads of each token.
static DEVICE HeadPlace place_in_heads(const HeadNorm &op, int covered) {
    int64_t group = (int64_t(blockIdx.x) * HEAD_THREADS + threadIdx.x) / HEAD_LANES, token = group / covered;
    int head = int(group % covered), normalized = normalized_heads(&op);
    OffsetWeights weights = {head < op.heads.query ? op.query_weight : op.key_weight, op.weight_offset};
    return {token < op.rows && head < normalized, token < op.rows ? op.heads.size : 0,
            (token * all_heads(op) + head) * op.heads.size, token * normalized + head,
            head < op.heads.query + op.heads.key_value ? weights : OffsetWeights{nullptr, 1}};
}

static unsigned blocks_for_heads(int rows, int covered) {
    return unsigned(divide_up(int64_t(rows) * covered * HEAD_LANES, HEAD_THREADS));
}

template <class P> static __global__ void head_norm(HeadNorm op) {
    HeadPlace at = place_in_heads(op, all_heads(op));
    int first = threadIdx.x % HEAD_LANES * P::SIZE, step = HEAD_LANES * P::SIZE;
    float squares = 0;
    for (int column = first; column < at.size; column += step) {
        auto x = P::load(op.qkv, at.start + column);
        for (int i = 0; i < P::SIZE; i++)
            squares += x[i] * x[i];
    }
    float reciprocal = rsqrtf(reduce_lanes<HEAD_LANES>(squares, Add()) / op.heads.size + op.epsilon);
    if (at.normalized && first == 0)
        op.stats[at.stat] = reciprocal;
    for (int column = first; column < at.size; column += step) {
        auto x = P::load(op.qkv, at.start + column);
        if (at.normalized) {
            auto weight = at.weights.load<P>(column);
            for (int i = 0; i < P::SIZE; i++)
                x[i] = x[i] * reciprocal * weight[i];
        }
        P::store(op.out, at.start + column, x);
    }
}

void launch_head_norm(const Launcher *on, const HeadNorm *op) {
    unsigned blocks = blocks_for_heads(op->rows, all_heads(*op));
    with_pack(on, op->heads.size, {op->out, op->qkv, op->query_weight, op->key_weight},
              [&](auto pack) { launch(on, head_norm<decltype(pack)>, blocks, HEAD_THREADS, 0, *op); });
}

template <class P> static __global__ void head_norm_backward(HeadNorm op, void *d_qkv) {
    HeadPlace at = place_in_heads(op, normalized_heads(&op));
    int first = threadIdx.x % HEAD_LANES * P::SIZE, step = HEAD_LANES * P::SIZE;
    float reciprocal = at.normalized ? op.stats[at.stat] : 0;
    auto load = [&](int column) {
        return load_normalized<P>(op.qkv, d_qkv, at.start + column, at.weights, column, 0, reciprocal);
    };
    float total = 0;
    for (int column = first; column < at.size; column += step) {
        Normalized<P> x = load(column);
        for (int i = 0; i < P::SIZE; i++)
            total += x.gradient[i] * x.value[i];
    }
    float stretch = reduce_lanes<HEAD_LANES>(total, Add()) / op.heads.size;
    for (int column = first; column < at.size; column += step) {
        Normalized<P> x = load(column);
        for (int i = 0; i < P::SIZE; i++)
            x.gradient[i] = (x.gradient[i] - x.value[i] * stretch) * reciprocal;
        P::store(d_qkv, at.start + column, x.gradient);
    }
}

// A row is one of the `count` heads of a token from `first_head` on.
template <class Packing> struct HeadNormTerms {
    using P = Packing;
    static constexpr int SUMS = 1;
    HeadNorm op;
    const void *d_qkv;
    int first_head, count;

    DEVICE void add_row(typename P::Values (&totals)[SUMS], int row, int column) const {
        int64_t token = row / count;
        int head = first_head + row % count;
        int64_t index = (token * all_heads(op) + head) * op.heads.size + column;
        float reciprocal = op.stats[token * normalized_heads(&op) + head];
        auto x = P::load(op.qkv, index), d_out = P::load(d_qkv, index);
        for (int i = 0; i < P::SIZE; i++)
            totals[0][i] += d_out[i] * (x[i] * reciprocal);
    }
};

void launch_head_norm_backward(const Launcher *on, const HeadNormBackward *backward) {
    const HeadNorm &op = backward->forward;
    Heads heads = op.heads;
    with_pack(on, heads.size, {backward->d_qkv, op.qkv, op.query_weight, op.key_weight}, [&](auto pack) {
        using P = decltype(pack);
        columns::add_sums(on, HeadNormTerms<P>{op, backward->d_qkv, 0, heads.query},
                          {backward->query_weight_grad, nullptr}, op.rows * heads.query, heads.size);
        columns::add_sums(on, HeadNormTerms<P>{op, backward->d_qkv, heads.query, heads.key_value},
                          {backward->key_weight_grad, nullptr}, op.rows * heads.key_value, heads.size);
        launch(on, head_norm_backward<P>, blocks_for_heads(op.rows, normalized_heads(&op)), HEAD_THREADS, 0, op,
               backward->d_qkv);
    });
}
