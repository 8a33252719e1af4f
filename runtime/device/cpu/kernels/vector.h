// The vector type that kernels are written over. Only this file knows which instruction set is being built.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "runtime/device/dtype.h"

#if defined(KERNELS_AVX512)
#include <immintrin.h>
enum { LANES = 16, REGISTERS = 32 };
#define X86(name) _mm512_##name##_ps
#elif defined(KERNELS_AVX2)
#include <immintrin.h>
enum { LANES = 8, REGISTERS = 16 };
#define X86(name) _mm256_##name##_ps
#else
enum { LANES = 4, REGISTERS = 16 };
#endif

enum { LINE = 16 }; // floats in a cache line

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Vector __attribute__((vector_size(LANES * 4)));
// Comparing two vectors gives one of these, with all bits set where the comparison holds.
typedef int32_t Integers __attribute__((vector_size(LANES * 4)));
typedef float UnalignedVector __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

INLINE Vector splat(float value) {
    return value - (Vector){0};
}

INLINE Integers lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Integers lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

INLINE Vector choose(Integers condition, Vector yes, Vector no) {
    return (Vector)((condition & (Integers)yes) | (~condition & (Integers)no));
}

INLINE Vector load(const float *from) {
    return *(const UnalignedVector *)from;
}

INLINE Vector load_bf16(const uint16_t *from) {
#if defined(KERNELS_AVX512)
    return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from)), 16);
#elif defined(KERNELS_AVX2)
    return (Vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from)), 16);
#else
    typedef uint32_t Words __attribute__((vector_size(LANES * 4)));
    return (Vector)((Words){from[0], from[1], from[2], from[3]} << 16);
#endif
}

INLINE Vector load_f16(const uint16_t *from) {
#if defined(KERNELS_AVX512)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
#elif defined(KERNELS_AVX2)
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
#else
    float values[LANES];
    dtype_to_floats(values, from, DTYPE_F16, LANES);
    return load(values);
#endif
}

INLINE void store(float *to, Vector value) {
    *(UnalignedVector *)to = value;
}

// Asks for a cache line in the second-level cache. The address need not be valid.
INLINE void fetch(const float *address) {
    __builtin_prefetch(address, 0, 2);
}

// These two touch only the first `count` floats, of which there may be more than LANES. Other lanes load as zero.
INLINE Vector load_some(const float *from, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return load(from);
#if defined(KERNELS_AVX512)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif defined(KERNELS_AVX2)
    return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < (int32_t)count));
#else
    return (Vector){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0};
#endif
}

INLINE void store_some(float *to, Vector value, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, value);
        return;
    }
#if defined(KERNELS_AVX512)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
#elif defined(KERNELS_AVX2)
    _mm256_maskstore_ps(to, (__m256i)(lane_numbers() < (int32_t)count), value);
#else
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            to[lane] = value[lane];
#endif
}

// `value` in the first `count` lanes, and `filler` in the rest.
INLINE Vector keep_some(Vector value, int64_t count, float filler) {
    return __builtin_expect(count >= LANES, 1) ? value : choose(lane_numbers() < (int32_t)count, value, splat(filler));
}

INLINE bool any_lane(Integers condition) {
#if defined(KERNELS_AVX512)
    return _mm512_movepi32_mask((__m512i)condition) != 0;
#elif defined(KERNELS_AVX2)
    return _mm256_movemask_ps((Vector)condition) != 0;
#else
    return (condition[0] | condition[1] | condition[2] | condition[3]) != 0;
#endif
}

// table[index] in each lane, for a table of 16.
INLINE Vector look_up_16(const float *table, Integers indices) {
#if defined(KERNELS_AVX512)
    return _mm512_permutexvar_ps((__m512i)indices, load(table));
#elif defined(KERNELS_AVX2)
    return choose(indices < 8, _mm256_permutevar8x32_ps(load(table), (__m256i)indices),
                  _mm256_permutevar8x32_ps(load(table + 8), (__m256i)indices));
#else
    return (Vector){table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
#endif
}

// sum + a * b, in the sum's own register and in the order written. Left to choose, GCC shuffles an unrolled tile's
// sums between registers until some spill.
INLINE Vector add_product(Vector sum, Vector a, Vector b) {
#ifdef X86
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return a * b + sum;
#endif
}

// multiply_add is a * b + c. larger and smaller give `b` if either is NaN.
#ifdef X86
INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
    return X86(fmadd)(a, b, c);
}

INLINE Vector larger(Vector a, Vector b) {
    return X86(max)(a, b);
}

INLINE Vector smaller(Vector a, Vector b) {
    return X86(min)(a, b);
}

INLINE Vector square_root(Vector value) {
    return X86(sqrt)(value);
}
#else
INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
    return a * b + c;
}

INLINE Vector larger(Vector a, Vector b) {
    return choose(a > b, a, b);
}

INLINE Vector smaller(Vector a, Vector b) {
    return choose(a < b, a, b);
}

INLINE Vector square_root(Vector value) {
    return (Vector){sqrtf(value[0]), sqrtf(value[1]), sqrtf(value[2]), sqrtf(value[3])};
}
#endif

// a[0], b[0], a[1], b[1] and so on, from the lower halves and from the upper halves.
#if defined(KERNELS_AVX512)
#define LOWER_PAIRS 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define UPPER_PAIRS 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(KERNELS_AVX2)
#define LOWER_PAIRS 0, 8, 1, 9, 2, 10, 3, 11
#define UPPER_PAIRS 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LOWER_PAIRS 0, 4, 1, 5
#define UPPER_PAIRS 2, 6, 3, 7
#endif
#ifdef __clang__
#define SHUFFLE(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
#define SHUFFLE(a, b, lanes) __builtin_shuffle(a, b, (Integers){lanes})
#endif

// Interleaving the first half of the rows with the second, log2(LANES) times, transposes them.
INLINE void transpose_square(Vector rows[LANES]) {
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        Vector mixed[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], LOWER_PAIRS);
            mixed[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], UPPER_PAIRS);
        }
        UNROLLED for (int i = 0; i < LANES; i++) {
            rows[i] = mixed[i];
        }
    }
}

// The columns of a square in memory. AVX2 shuffles cheaply only within halves, so there the loads cross them.
INLINE void load_transposed(Vector columns[LANES], const float *from, int64_t stride) {
#ifdef KERNELS_AVX2
    UNROLLED for (int first = 0; first < LANES; first += 4) {
        Vector rows[4];
        UNROLLED for (int i = 0; i < 4; i++) {
            rows[i] = _mm256_loadu2_m128(from + (i + 4) * stride + first, from + i * stride + first);
        }
        Vector low[] = {X86(unpacklo)(rows[0], rows[1]), X86(unpacklo)(rows[2], rows[3])};
        Vector high[] = {X86(unpackhi)(rows[0], rows[1]), X86(unpackhi)(rows[2], rows[3])};
        columns[first] = _mm256_shuffle_ps(low[0], low[1], 0x44);
        columns[first + 1] = _mm256_shuffle_ps(low[0], low[1], 0xee);
        columns[first + 2] = _mm256_shuffle_ps(high[0], high[1], 0x44);
        columns[first + 3] = _mm256_shuffle_ps(high[0], high[1], 0xee);
    }
#else
    UNROLLED for (int i = 0; i < LANES; i++) {
        columns[i] = load(from + i * stride);
    }
    transpose_square(columns);
#endif
}

// Adds the halves of each, and interleaves the two results.
INLINE Vector fold_pair(Vector a, Vector b) {
    return SHUFFLE(a, b, LOWER_PAIRS) + SHUFFLE(a, b, UPPER_PAIRS);
}

INLINE float sum_lanes(Vector value) {
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        value = fold_pair(value, value);
    }
    return value[0];
}

INLINE void sum_lanes_of_four(float to[4], const Vector values[4]) {
    typedef float Four __attribute__((vector_size(16)));
    union {
        Vector whole;
        Four parts[LANES / 4];
    } folded = {fold_pair(fold_pair(values[0], values[2]), fold_pair(values[1], values[3]))};
    Four sums = folded.parts[0];
    UNROLLED for (int i = 1; i < LANES / 4; i++) {
        sums += folded.parts[i];
    }
    memcpy(to, &sums, sizeof sums);
}

INLINE float largest_lane(Vector value) {
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        value = larger(SHUFFLE(value, value, LOWER_PAIRS), SHUFFLE(value, value, UPPER_PAIRS));
    }
    return value[0];
}

// Good to about one unit in the last place. It is 0 from -88 down, stops rising at 88, and keeps a NaN.
INLINE Vector exponential(Vector x) {
    x = smaller(splat(88), larger(splat(-88), x));
    // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to a whole number, and leaves n + 127 in the low bits.
    const float rounder = 0x1.8p23F + 127;
    Vector shifted = multiply_add(x, splat((float)M_LOG2E), splat(rounder)), n = shifted - rounder;
    const float ln2_high = 0x1.62ep-1F, ln2_low = (float)(M_LN2 - 0x1.62ep-1);
    Vector r = multiply_add(n, splat(-ln2_low), multiply_add(n, splat(-ln2_high), x));
    static const float taylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    Vector series = splat(1.0F / 5040);
    UNROLLED for (int i = 0; i < 7; i++) {
        series = multiply_add(series, r, splat(taylor[i]));
    }
    return series * (Vector)(((Integers)shifted & 0xff) << 23);
}
