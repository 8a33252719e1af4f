// Sums of columns and of arrays, and the loss.
#include "runtime/device/cuda/activation.cuh"
#include "runtime/device/cuda/columns.cuh"

template <class Packing> struct MatrixTerms {
    using P = Packing;
    static constexpr int SUMS = 1;
    const void *in;
    int width;

    DEVICE void add_row(typename P::Values (&totals)[SUMS], int row, int column) const {
        auto x = P::load(in, int64_t(row) * width + column);
        for (int i = 0; i < P::SIZE; i++)
            totals[0][i] += x[i];
    }
};

void launch_column_sums(const Launcher *on, float *sums, const void *in, int rows, int width) {
    with_pack(on, width, {in}, [&](auto pack) {
        columns::add_sums(on, MatrixTerms<decltype(pack)>{in, width}, {sums, nullptr}, rows, width);
    });
}

// Arrays

constexpr int SUM_THREADS = 256, MOST_SUM_BLOCKS = 1024, LEAST_BLOCK_VALUES = 16 * SUM_THREADS;

// The first `packed` values are read four at a time.
static __global__ void sum_parts(double *parts, const float *values, int64_t packed, int64_t count, bool squares) {
    int64_t thread = blockIdx.x * SUM_THREADS + threadIdx.x, threads = gridDim.x * SUM_THREADS;
    double total = 0;
    auto add = [&](double value) { total += value * (squares ? value : 1); };
#pragma unroll 4
    for (int64_t index = 4 * thread; index < packed; index += 4 * threads)
        for (float value : Pack<float, 4>::load(values, index).values)
            add(value);
    for (int64_t index = packed + thread; index < count; index += threads)
        add(values[index]);
    total = reduce_block(total, Add(), 0);
    if (threadIdx.x == 0)
        parts[blockIdx.x] = total;
}

static __global__ void add_parts(double *total, const double *parts, int count) {
    double sum = 0;
    for (int part = threadIdx.x; part < count; part += WARP)
        sum += parts[part];
    sum = reduce_lanes(sum, Add());
    if (threadIdx.x == 0)
        *total += sum;
}

void launch_sum(const Launcher *on, double *total, const float *values, int64_t count, bool squares) {
    static_assert(MOST_SUM_BLOCKS * sizeof(double) <= KERNEL_SCRATCH_BYTES);
    double *parts = static_cast<double *>(on->scratch);
    int blocks = int(min_i64(count / LEAST_BLOCK_VALUES + 1, MOST_SUM_BLOCKS));
    int64_t packed = are_aligned({values}) ? count / 4 * 4 : 0;
    launch(on, sum_parts, blocks, SUM_THREADS, REDUCTION_BYTES, parts, values, packed, count, squares);
    launch(on, add_parts, 1, WARP, 0, total, parts, blocks);
}

// The loss

struct Peak {
    float value;
    int column;
};

struct FirstHighest {
    DEVICE Peak operator()(Peak a, Peak b) const {
        return b.value > a.value || (b.value == a.value && b.column < a.column) ? b : a;
    }
};

// exp(value - peak), but 0 rather than NaN when both are minus infinity.
static DEVICE float relative_to(float peak, float value) {
    return fast_exp2((value - (peak == -INFINITY ? 0 : peak)) * LOG2_E);
}

// tanh(u) is 2 sigmoid(2 u) - 1.
static DEVICE float capped(float logit, float cap) {
    return cap > 0 ? (sigmoid(logit * 2 * fast_reciprocal(cap)) - 0.5F) * 2 * cap : logit;
}

// Of the cap, at a logit that it has been applied to.
static DEVICE float cap_slope(float logit, float cap) {
    float share = logit * fast_reciprocal(cap);
    return cap > 0 ? 1 - share * share : 1;
}

// Padding reads as minus infinity.
template <class P> static DEVICE typename P::Values load_logits(const CrossEntropy &op, int64_t start, int column) {
    auto logits = P::load(op.logits, start + column);
    if (op.cap > 0)
        for (int i = 0; i < P::SIZE; i++)
            logits[i] = capped(logits[i], op.cap);
    if (column + P::SIZE > op.vocabulary)
        for (int i = 0; i < P::SIZE; i++)
            if (column + i >= op.vocabulary)
                logits[i] = -INFINITY;
    return logits;
}

// The block's threads all call this, and all get the result.
template <class P> static DEVICE float mean_logit(const CrossEntropy &op, int64_t start) {
    float total = 0;
    for (int column = threadIdx.x * P::SIZE; column < op.vocabulary; column += blockDim.x * P::SIZE) {
        auto logits = load_logits<P>(op, start, column);
        for (int i = 0; i < P::SIZE; i++)
            total += column + i < op.vocabulary ? logits[i] : 0;
    }
    return reduce_block(total, Add(), 2) * fast_reciprocal(float(op.vocabulary));
}

// A block takes a row. One pass keeps a running softmax, and a second, mostly from the cache, writes the gradient.
template <class P> static __global__ __launch_bounds__(MOST_THREADS) void cross_entropy(CrossEntropy op) {
    int row = blockIdx.x, first = threadIdx.x * P::SIZE, step = blockDim.x * P::SIZE, label = op.labels[row];
    int64_t start = int64_t(row) * op.stride;
    float wanted = threadIdx.x == 0 ? capped(P::Single::load(op.logits, start + label)[0], op.cap) : 0;
    if (op.smoothing > 0)
        wanted += op.smoothing * (mean_logit<P>(op, start) - wanted);

    Peak own = {-INFINITY, first};
    float total = 0;
#pragma unroll 2
    for (int column = first; column < op.vocabulary; column += step) {
        auto logits = load_logits<P>(op, start, column);
        float before = own.value;
        for (int i = 0; i < P::SIZE; i++)
            if (logits[i] > own.value)
                own = {logits[i], column + i};
        total *= relative_to(own.value, before);
        for (int i = 0; i < P::SIZE; i++)
            total += relative_to(own.value, logits[i]);
    }
    Peak peak = reduce_block(own, FirstHighest(), 0);
    total = reduce_block(total * relative_to(peak.value, own.value), Add(), 1);
    float weight = op.weights ? op.weights[row] : 1;
    if (threadIdx.x == 0) {
        op.losses[row] = weight * (peak.value - wanted + logf(total));
        if (op.predicted)
            op.predicted[row] = peak.column;
    }
    if (!op.backward)
        return;

    float scale = op.scale * weight, share = scale / total;
    float elsewhere = scale * op.smoothing * fast_reciprocal(float(op.vocabulary));
    float at_label = scale * (1 - op.smoothing) + elsewhere;
    for (int column = first; column < op.stride; column += step) {
        auto values = load_logits<P>(op, start, column);
        for (int i = 0; i < P::SIZE; i++) {
            float gradient = relative_to(peak.value, values[i]) * share - (column + i == label ? at_label : elsewhere);
            values[i] = column + i < op.vocabulary ? gradient * cap_slope(values[i], op.cap) : 0;
        }
        P::store(op.logits, start + column, values);
    }
}

void launch_cross_entropy(const Launcher *on, const CrossEntropy *op) {
    constexpr int LEAST_THREAD_PACKS = 4;
    with_pack(on, op->stride, {op->logits}, [&](auto pack) {
        int threads = threads_for_row(int(divide_up(op->stride / pack.SIZE, LEAST_THREAD_PACKS)));
        launch(on, cross_entropy<decltype(pack)>, op->rows, threads, 3 * REDUCTION_BYTES, *op);
    });
}

cudaError_t kernels_capability(int *capability) {
    cudaFuncAttributes attributes = {};
    cudaError_t status = cudaFuncGetAttributes(&attributes, (const void *)add_parts);
    *capability = attributes.ptxVersion;
    return status;
}
