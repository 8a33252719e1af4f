// The causal convolution. A thread takes a run of rows of one column, so that it reads most elements only once.
// Taps are numbered by their lag: how many rows back they reach.
#include "runtime/device/cuda/activation.cuh"
#include "runtime/device/cuda/columns.cuh"

constexpr int THREADS = 128, RUN = 8, LAGS = MAX_CONVOLUTION_TAPS, WINDOW = RUN + LAGS - 1;

// Element i is at `at + i * stride`. Only those from `first` up to `end`, at least one, are read, and the rest are
// zero. No load has a condition, so that none waits for another.
template <int N>
static DEVICE Floats<N> load_spaced(DType type, const void *array, int64_t at, int stride, int first, int end) {
    Floats<N> values;
    with_single(type, [&](auto single) {
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = single.load(array, at + min(max(i, first), end - 1) * stride)[0];
    });
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] = first <= i && i < end ? values[i] : 0;
    return values;
}

static DEVICE void store_run(DType type, void *array, int64_t at, int stride, int end, const Floats<RUN> &values) {
    with_single(type, [&](auto single) {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (i < end)
                single.store(array, at + i * stride, {values[i]});
    });
}

static DEVICE int weight_index(const Convolution &op, int column, int lag) {
    return (column + 1) * op.taps - 1 - lag;
}

// The greatest lag that stays within a row's example, or -1 past the last row.
static DEVICE int reach_of(const Convolution &op, int row) {
    return row < op.rows ? min(op.positions[row], op.taps - 1) : -1;
}

// With `d_out`, multiplies it by the activation's slope instead of writing the output.
static __global__ __launch_bounds__(THREADS) void convolve(Convolution op, DType type, void *d_out) {
    int row = blockIdx.x * RUN, column = blockIdx.y * THREADS + threadIdx.x, left = op.rows - row;
    if (column >= op.width)
        return;
    auto weights = load_spaced<LAGS>(type, op.weight, weight_index(op, column, 0), -1, 0, op.taps);
    auto in = load_spaced<WINDOW>(type, op.in, int64_t(row - (LAGS - 1)) * op.in_stride + column, op.in_stride,
                                  LAGS - 1 - reach_of(op, row), LAGS - 1 + left);
    Floats<RUN> sums = {};
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        int reach = reach_of(op, row + i);
#pragma unroll
        for (int lag = 0; lag < LAGS; lag++)
            if (lag <= reach)
                sums[i] += weights[lag] * in[LAGS - 1 + i - lag];
    }
    Activated<RUN> activated = activate(op.kind, sums);
    int64_t at = int64_t(row) * op.width + column;
    if (d_out) {
        activated.value = load_spaced<RUN>(type, d_out, at, op.width, 0, left);
        for (int i = 0; i < RUN; i++)
            activated.value[i] *= activated.slope[i];
    }
    store_run(type, d_out ? d_out : op.out, at, op.width, left, activated.value);
}

// `d_out` has become the gradient of the sums.
static DEVICE void differentiate_run(const ConvolutionBackward &backward, DType type, int row, int column,
                                     const Floats<LAGS> &weights, Floats<LAGS> &d_weights) {
    const Convolution &op = backward.forward;
    int left = op.rows - row;
    int64_t at = int64_t(row) * op.in_stride + column;
    auto d_sums = load_spaced<WINDOW>(type, backward.d_out, int64_t(row) * op.width + column, op.width, 0,
                                      min(left, RUN + op.taps - 1));
    Floats<RUN> in = load_spaced<RUN>(type, op.in, at, op.in_stride, 0, left), d_in = {};
#pragma unroll
    for (int i = 0; i < WINDOW; i++) {
        int reach = reach_of(op, row + i);
#pragma unroll
        for (int lag = 0; lag < LAGS; lag++)
            if (lag <= i && i - lag < RUN && lag <= reach) {
                d_in[i - lag] += weights[lag] * d_sums[i];
                d_weights[lag] += in[i - lag] * d_sums[i];
            }
    }
    store_run(type, backward.d_in, at, op.in_stride, left, d_in);
}

// `partials` is [slices, width, taps], where a slice is every gridDim.x-th run. A single slice needs none.
static __global__ __launch_bounds__(THREADS) void differentiate_taps(ConvolutionBackward backward, DType type,
                                                                     float *partials) {
    const Convolution &op = backward.forward;
    int column = blockIdx.y * THREADS + threadIdx.x;
    if (column >= op.width)
        return;
    Floats<LAGS> weights = load_spaced<LAGS>(type, op.weight, weight_index(op, column, 0), -1, 0, op.taps);
    Floats<LAGS> d_weights = {};
    for (int row = blockIdx.x * RUN; row < op.rows; row += gridDim.x * RUN)
        differentiate_run(backward, type, row, column, weights, d_weights);
#pragma unroll
    for (int lag = 0; lag < LAGS; lag++) {
        if (!backward.weight_grad || lag >= op.taps)
            return;
        if (gridDim.x == 1)
            backward.weight_grad[weight_index(op, column, lag)] += d_weights[lag];
        else
            partials[blockIdx.x * op.width * op.taps + weight_index(op, column, lag)] = d_weights[lag];
    }
}

static dim3 blocks_of(const Convolution *op) {
    return dim3(unsigned(divide_up(op->rows, RUN)), unsigned(divide_up(op->width, THREADS)));
}

void launch_convolution(const Launcher *on, const Convolution *op) {
    launch(on, convolve, blocks_of(op), THREADS, 0, *op, on->dtype, static_cast<void *>(nullptr));
}

void launch_convolution_backward(const Launcher *on, const ConvolutionBackward *op) {
    constexpr int MOST_SLICES = 64, LEAST_SLICE_RUNS = 4;
    dim3 blocks = blocks_of(&op->forward);
    launch(on, convolve, blocks, THREADS, 0, op->forward, on->dtype, op->d_out);
    int weights = op->forward.width * op->forward.taps;
    int64_t room = KERNEL_SCRATCH_BYTES / sizeof(float) / weights;
    int slices = int(max_i64(1, min_i64(min_i64(room, MOST_SLICES), blocks.x / LEAST_SLICE_RUNS)));
    float *partials = static_cast<float *>(on->scratch);
    launch(on, differentiate_taps, dim3(slices, blocks.y), THREADS, 0, *op, on->dtype, partials);
    if (op->weight_grad && slices > 1)
        launch(on, columns::add_slices, dim3(unsigned(divide_up(weights, WARP))), WARP, 0,
               columns::Targets{op->weight_grad, nullptr}, partials, slices, weights);
}
