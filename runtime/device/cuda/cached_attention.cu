// Attention to cached keys. A slot's cache is [capacity, 2 * key_value * size], as the end of a row of `qkv` is.
//
// A block takes one query. Its warps take the keys in turn, each with a running softmax of its own, and a lane holds
// every 32nd element of a head. Keys are dealt by position, so a row's bits do not depend on the piece that it is in.
#include <float.h>

#include "runtime/device/cuda/device.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP;

static DEVICE int64_t cache_offset(const CachedAttention &op, int row, int position) {
    return (int64_t(op.pieces.slots[row]) * op.capacity + position % op.capacity) * 2 * op.heads.key_value *
           op.heads.size;
}

static DEVICE int64_t qkv_offset(const CachedAttention &op, int row, int head) {
    return (int64_t(row) * (op.heads.query + 2 * op.heads.key_value) + head) * op.heads.size;
}

template <class One> static __global__ __launch_bounds__(THREADS) void store_in_cache(CachedAttention op) {
    int row = blockIdx.x;
    int64_t to = cache_offset(op, row, op.pieces.positions[row]), from = qkv_offset(op, row, op.heads.query);
    for (int i = threadIdx.x; i < 2 * op.heads.key_value * op.heads.size; i += THREADS)
        One::store(op.cache, to + i, One::load(op.qkv, from + i));
}

template <class One, int N> static DEVICE Floats<N> load_head(const void *array, int64_t at, int size) {
    Floats<N> values;
#pragma unroll
    for (int i = 0; i < N; i++) {
        int element = i * WARP + threadIdx.x % WARP;
        values[i] = element < size ? One::load(array, at + element)[0] : 0;
    }
    return values;
}

// Shared memory has each warp's peak, then each one's total, then each one's sums.
template <class One> static DEVICE void join_warps(const CachedAttention &op, const float *peaks) {
    const float *totals = peaks + WARPS, *sums = totals + WARPS;
    float peak = -FLT_MAX;
    for (int warp = 0; warp < WARPS; warp++)
        peak = fmaxf(peak, peaks[warp]);
    for (int i = threadIdx.x; i < op.heads.size; i += THREADS) {
        float total = 0, sum = 0;
        for (int warp = 0; warp < WARPS; warp++) {
            float share = fast_exp2(peaks[warp] - peak);
            total += share * totals[warp];
            sum += share * sums[warp * op.heads.size + i];
        }
        One::store(op.out, (int64_t(blockIdx.x) * op.heads.query + blockIdx.y) * op.heads.size + i,
                   {sum * fast_reciprocal(total)});
    }
}

template <class One, int N> static __global__ __launch_bounds__(THREADS) void read_cache(CachedAttention op) {
    int row = blockIdx.x, head = blockIdx.y, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    int size = op.heads.size, position = op.pieces.positions[row];
    int key_column = head / (op.heads.query / op.heads.key_value) * size;
    Floats<N> query = load_head<One, N>(op.qkv, qkv_offset(op, row, head), size), sums = {};
    float peak = -FLT_MAX, total = 0;
    for (int seen = (op.window ? max(0, position - op.window + 1) : 0) + warp; seen <= position; seen += WARPS) {
        int64_t at = cache_offset(op, row, seen) + key_column;
        Floats<N> key = load_head<One, N>(op.cache, at, size);
        Floats<N> value = load_head<One, N>(op.cache, at + op.heads.key_value * size, size);
        float dot = 0;
#pragma unroll
        for (int i = 0; i < N; i++)
            dot += query[i] * key[i];
        float score = reduce_lanes(dot, Add()) * op.scale * LOG2_E, higher = fmaxf(peak, score);
        float shrink = fast_exp2(peak - higher), weight = fast_exp2(score - higher);
        peak = higher;
        total = total * shrink + weight;
#pragma unroll
        for (int i = 0; i < N; i++)
            sums[i] = sums[i] * shrink + weight * value[i];
    }
    float *shared = shared_memory<float>();
    if (lane == 0)
        shared[warp] = peak, shared[WARPS + warp] = total;
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i * WARP + lane < size)
            shared[2 * WARPS + warp * size + i * WARP + lane] = sums[i];
    __syncthreads();
    join_warps<One>(op, shared);
}

void launch_cached_attention(const Launcher *on, const CachedAttention *op) {
    with_element(on, [&](auto element) {
        using One = Pack<decltype(element), 1>;
        constexpr int FEW = 4, MANY = MAX_HEAD_SIZE / WARP;
        if (op->stores)
            launch(on, store_in_cache<One>, dim3(op->pieces.rows), THREADS, 0, *op);
        launch(on, op->heads.size <= FEW * WARP ? read_cache<One, FEW> : read_cache<One, MANY>,
               dim3(op->pieces.rows, op->heads.query), THREADS, WARPS * (2 + op->heads.size) * sizeof(float), *op);
    });
}
