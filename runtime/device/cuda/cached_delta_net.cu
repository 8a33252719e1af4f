// The convolution and the delta rule from where a sequence left off. A thread takes one column of one piece through
// its tokens in order, so a row's bits do not depend on the piece that it is in.
#include "runtime/device/cuda/activation.cuh"

constexpr int THREADS = 128;
static_assert(THREADS >= MAX_DELTA_HEAD_SIZE, "a block has a thread for each element of a head");

// A slot's history is a ring of its last `taps` inputs.
static __global__ __launch_bounds__(THREADS) void convolve_with_history(CachedConvolution cached, DType type) {
    const Convolution &op = cached.convolution;
    int column = blockIdx.y * THREADS + threadIdx.x, begin = cached.pieces.starts[blockIdx.x];
    if (column >= op.width)
        return;
    int64_t history = int64_t(cached.pieces.slots[begin]) * op.taps * op.width + column;
    for (int row = begin; row < cached.pieces.starts[blockIdx.x + 1]; row++) {
        int position = op.positions[row];
        store_element(type, cached.history, history + position % op.taps * op.width,
                      load_element(type, op.in, int64_t(row) * op.in_stride + column));
        Floats<1> sum = {};
        for (int tap = max(0, op.taps - 1 - position); tap < op.taps; tap++)
            sum[0] += load_element(type, op.weight, column * op.taps + tap) *
                      load_element(type, cached.history, history + (position + 1 + tap) % op.taps * op.width);
        store_element(type, op.out, int64_t(row) * op.width + column, activate(op.kind, sum).value[0]);
    }
}

void launch_cached_convolution(const Launcher *on, const CachedConvolution *op) {
    launch(on, convolve_with_history, dim3(op->pieces.count, unsigned(divide_up(op->convolution.width, THREADS))),
           THREADS, 0, *op, on->dtype);
}

// Gives each element of a token's query (x) and key (y), scaled, to all threads.
static DEVICE void share_unit_heads(const DeltaRule &op, DType type, int64_t query_at, float2 *shared) {
    DeltaHeads heads = op.heads;
    int i = threadIdx.x;
    float2 own = {0, 0};
    if (i < heads.key_size)
        own = {load_element(type, op.qkv, query_at + i),
               load_element(type, op.qkv, query_at + heads.key * heads.key_size + i)};
    // Its barrier also ends every thread's use of the token before.
    float2 squares = reduce_block(float2{own.x * own.x, own.y * own.y}, Add(), 0);
    shared[i] = {own.x * rsqrtf(squares.x + 1e-6F) * rsqrtf(float(heads.key_size)), own.y * rsqrtf(squares.y + 1e-6F)};
    __syncthreads();
}

static __global__ __launch_bounds__(THREADS) void advance_state(CachedDeltaRule cached, DType type) {
    const DeltaRule &op = cached.rule;
    DeltaHeads heads = op.heads;
    int head = blockIdx.y, column = threadIdx.x, begin = op.starts[blockIdx.x], key_width = heads.key * heads.key_size;
    float2 *tokens = reinterpret_cast<float2 *>(shared_memory<char>() + REDUCTION_BYTES);
    float *state =
        cached.states + (int64_t(cached.pieces.slots[begin]) * heads.value + head) * heads.key_size * heads.value_size;
    float rate = expf(load_element(type, op.log_rate, head)), step_bias = load_element(type, op.step_bias, head);
    if (column < heads.value_size && cached.pieces.positions[begin] == 0)
        for (int i = 0; i < heads.key_size; i++)
            state[i * heads.value_size + column] = 0;
    for (int row = begin; row < op.starts[blockIdx.x + 1]; row++) {
        int64_t at = int64_t(row) * (2 * key_width + heads.value * heads.value_size);
        share_unit_heads(op, type, at + head / (heads.value / heads.key) * heads.key_size, tokens);
        if (column >= heads.value_size)
            continue;
        int64_t gate = int64_t(row) * op.gate_stride + head;
        float step = load_element(type, op.gates, gate + heads.value) + step_bias;
        float decay = expf(-rate * (step > 20 ? step : log1pf(expf(step)))), recalled = 0, out = 0;
        for (int i = 0; i < heads.key_size; i++)
            recalled += state[i * heads.value_size + column] * tokens[i].y;
        float value = load_element(type, op.qkv, at + 2 * key_width + head * heads.value_size + column);
        float update = sigmoid(load_element(type, op.gates, gate)) * (value - decay * recalled);
        for (int i = 0; i < heads.key_size; i++) {
            float &element = state[i * heads.value_size + column];
            element = decay * element + tokens[i].y * update;
            out += element * tokens[i].x;
        }
        store_element(type, op.out, (int64_t(row) * heads.value + head) * heads.value_size + column, out);
    }
}

void launch_cached_delta_rule(const Launcher *on, const CachedDeltaRule *op) {
    launch(on, advance_state, dim3(op->pieces.count, op->rule.heads.value), THREADS,
           REDUCTION_BYTES + THREADS * sizeof(float2), *op, on->dtype);
}
