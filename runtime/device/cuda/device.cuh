// What all kernels share: launching, packs of elements, reductions within a block, and dropout.
// Blocks are one-dimensional and whole warps, and all shared memory is dynamic.
#pragma once

#include <initializer_list>
#include <math.h>
#include <string.h>
#include <type_traits>

#ifdef __CUDACC__
#include "runtime/device/cuda/hardware.cuh"
#endif
#include "runtime/common/base/arithmetic.h"
#include "runtime/device/cuda/kernels.h"

#define DEVICE __device__ __forceinline__

constexpr int WARP = 32, MOST_THREADS = 1024;
constexpr unsigned ALL_LANES = 0xffffffffU;
constexpr float LOG2_E = 1.4426950408889634F, LN_2 = 0.6931471805599453F;

template <class... Parameters, class... Arguments>
static void launch(const Launcher *on, void (*kernel)(Parameters...), dim3 blocks, int threads, size_t shared_bytes,
                   Arguments... arguments) {
    constexpr size_t SHARED_WITHOUT_ASKING = 48 << 10;
    if (shared_bytes > SHARED_WITHOUT_ASKING)
        cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(shared_bytes));
    start_kernel<Parameters...>(kernel, blocks, threads, shared_bytes, on->stream, arguments...);
}

// Packs

template <int N> struct Floats {
    float values[N];
    DEVICE float &operator[](int i) {
        return values[i];
    }
    DEVICE float operator[](int i) const {
        return values[i];
    }
};

// N neighbouring elements of type T, moved by the widest accesses. A pack's address is a multiple of its size, or of
// 16 bytes if it is larger.
template <class T, int N> struct Pack {
    static constexpr int SIZE = N, BYTES = N * sizeof(T);
    using Values = Floats<N>;
    using OfFloats = Pack<float, N>;
    using Single = Pack<T, 1>;

    using Access = std::conditional_t<BYTES >= 16, uint4, std::conditional_t<BYTES == 8, uint64_t, uint32_t>>;
    struct Accesses {
        Access parts[(BYTES + 15) / 16];
    };

    static DEVICE Values load(const void *array, int64_t index) {
        const T *from = static_cast<const T *>(array) + index;
        Values result;
        if constexpr (BYTES == 2) {
            result[0] = unpack_pair(T(), from->bits).x;
        } else {
            Accesses loaded = *reinterpret_cast<const Accesses *>(from);
            uint32_t words[BYTES / 4];
            memcpy(words, &loaded, BYTES);
            for (int i = 0; i < BYTES / 4; i++) {
                if constexpr (sizeof(T) == 2) {
                    float2 pair = unpack_pair(T(), words[i]);
                    result[2 * i] = pair.x;
                    result[2 * i + 1] = pair.y;
                } else {
                    result[i] = __uint_as_float(words[i]);
                }
            }
        }
        return result;
    }

    static DEVICE void store(void *array, int64_t index, const Values &values) {
        T *to = static_cast<T *>(array) + index;
        if constexpr (BYTES == 2) {
            to->bits = uint16_t(pack_pair(T(), values[0], 0));
        } else {
            uint32_t words[BYTES / 4];
            for (int i = 0; i < BYTES / 4; i++) {
                if constexpr (sizeof(T) == 2)
                    words[i] = pack_pair(T(), values[2 * i], values[2 * i + 1]);
                else
                    words[i] = __float_as_uint(values[i]);
            }
            Accesses packed;
            memcpy(&packed, words, BYTES);
            *reinterpret_cast<Accesses *>(to) = packed;
        }
    }

    // What storing and loading again would give.
    static DEVICE Values rounded(Values values) {
        if constexpr (sizeof(T) == 2)
            for (int i = 0; i < N; i++)
                values[i] = unpack_pair(T(), pack_pair(T(), values[i], 0)).x;
        return values;
    }
};

static inline bool are_aligned(std::initializer_list<const void *> pointers) {
    for (const void *pointer : pointers)
        if (uintptr_t(pointer) % 16 != 0)
            return false;
    return true;
}

// Calls `action` with a value of the compute type.
template <class Action> static void with_element(const Launcher *on, Action action) {
    if (on->dtype == DTYPE_BF16)
        action(Bf16());
    else if (on->dtype == DTYPE_F16)
        action(F16());
    else
        action(float());
}

// Calls `action` with a Pack of the compute type: of 16 bytes if the pointers and rows of `width` allow, else of one
// element. For several widths and strides, give their bitwise or.
template <class Action>
static void with_pack(const Launcher *on, int width, std::initializer_list<const void *> pointers, Action action) {
    with_element(on, [&](auto element) {
        using T = decltype(element);
        constexpr int WIDE = 16 / sizeof(T);
        if (width % WIDE == 0 && are_aligned(pointers))
            action(Pack<T, WIDE>());
        else
            action(Pack<T, 1>());
    });
}

// Calls `action` with a Pack of one element. It is for kernels that read each element once and use it many times, so
// that one copy of them serves every type.
template <class Action> static DEVICE void with_single(DType type, Action action) {
    if (type == DTYPE_BF16)
        action(Pack<Bf16, 1>());
    else if (type == DTYPE_F16)
        action(Pack<F16, 1>());
    else
        action(Pack<float, 1>());
}

static DEVICE float load_element(DType type, const void *array, int64_t index) {
    float value;
    with_single(type, [&](auto single) { value = single.load(array, index)[0]; });
    return value;
}

static DEVICE void store_element(DType type, void *array, int64_t index, float value) {
    with_single(type, [&](auto single) { single.store(array, index, {value}); });
}

// Reductions. Every thread takes part and gets the same bits, provided that `combine` commutes.

struct Add {
    template <class T> DEVICE T operator()(T a, T b) const {
        return a + b;
    }
    DEVICE float2 operator()(float2 a, float2 b) const {
        return {a.x + b.x, a.y + b.y};
    }
};

struct Larger {
    DEVICE float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
};

// Over each group of LANES neighbouring lanes.
template <int LANES = WARP, class T, class Combine> static DEVICE T reduce_lanes(T value, Combine combine) {
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        uint32_t words[sizeof(T) / 4];
        memcpy(words, &value, sizeof(T));
        for (uint32_t &word : words)
            word = __shfl_xor_sync(ALL_LANES, word, distance);
        T other;
        memcpy(&other, words, sizeof(T));
        value = combine(value, other);
    }
    return value;
}

// A kernel's reductions are numbered from 0, and each has this much shared memory of its own.
constexpr size_t REDUCTION_BYTES = MOST_THREADS / WARP * 8;

template <class T, class Combine> static DEVICE T reduce_block(T value, Combine combine, int number) {
    static_assert(sizeof(T) <= 8);
    T *of_warp = reinterpret_cast<T *>(shared_memory<char>() + number * REDUCTION_BYTES);
    value = reduce_lanes(value, combine);
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        value = combine(value, of_warp[warp]);
    return value;
}

// A block with a thread for each pack of a row, as far as that goes.
static inline int threads_for_row(int packs) {
    return int(min_i64(round_up(packs, WARP), MOST_THREADS));
}

// Tiles of examples

// Example e has the slots from starts[e] / tile + e on. That is enough for its tiles and wastes at most one, however
// unequal the lengths are, and needs no table.
static inline unsigned tile_slots(int rows, int examples, int tile) {
    return unsigned(rows / tile + examples);
}

struct ExampleTile {
    int example, tile; // the tile may lie past the example's end
};

template <int TILE> static DEVICE ExampleTile find_tile(const int32_t *starts, int examples, int slot) {
    int example = 0;
    for (int beyond = examples; beyond - example > 1;) {
        int middle = (example + beyond) / 2;
        if (starts[middle] / TILE + middle <= slot)
            example = middle;
        else
            beyond = middle;
    }
    return {example, slot - (starts[example] / TILE + example)};
}

// Dropout

struct DropoutMask {
    uint32_t threshold;
    float scale;

    HOST_AND_DEVICE explicit DropoutMask(const Dropout &dropout)
        : threshold(dropout_threshold(dropout.probability)), scale(1 / (1 - dropout.probability)) {}

    DEVICE float apply(float value, uint64_t row, int column) const {
        return dropout_keeps(row, column, threshold) ? value * scale : 0;
    }
};

template <int N> static DEVICE Floats<N> dropped(Floats<N> values, const Dropout &dropout, int token, int column) {
    if (dropout.probability > 0) {
        DropoutMask mask(dropout);
        uint64_t row = dropout_row(dropout.keys[token], dropout.site, 0);
        for (int i = 0; i < N; i++)
            values[i] = mask.apply(values[i], row, column + i);
    }
    return values;
}
