// Counter-based random numbers: a value is a function of its key alone, so no generator state exists to save or to
// differ between ranks. Checkpoint format 1 depends on every bit of these functions.
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define HOST_AND_DEVICE __host__ __device__
#else
#define HOST_AND_DEVICE
#endif

// Keeps the uses of one seed apart.
typedef enum { RANDOM_SHUFFLE = 1, RANDOM_SPLIT = 2, RANDOM_DROPOUT = 3, RANDOM_WEIGHTS = 4 } RandomPurpose;

// Derives a new key from `key` and `value`, with SplitMix64's finalizer.
static inline HOST_AND_DEVICE uint64_t random_derive(uint64_t key, uint64_t value) {
    uint64_t bits = (key ^ key >> 32) * 0xd6e8feb86659fd93U + (value + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

// Element `index` of the stream that `key` names. Only 32-bit operations, so that loops over it vectorize.
static inline HOST_AND_DEVICE uint32_t random_bits(uint64_t key, uint32_t index) {
    uint32_t bits = index * 0x9e3779b9U + (uint32_t)key;
    bits = (bits ^ bits >> 16) * 0x85ebca6bU ^ (uint32_t)(key >> 32);
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    return bits ^ bits >> 16;
}

// Where `index` goes in the permutation of 0..count-1 that `key` names. A Feistel network over the next even power
// of two, repeated until it lands in range: constant memory, and any position without the ones before it.
static inline int64_t random_permute(uint64_t key, int64_t index, int64_t count) {
    int half = 2;
    while (((uint64_t)count - 1) >> half >> half)
        half++;
    uint64_t mask = ((uint64_t)1 << half) - 1, value = (uint64_t)index;
    do {
        uint64_t left = value >> half, right = value & mask;
        for (uint64_t round = 0; round < 8; round++) {
            uint64_t mixed = (left + random_derive(key, right << 3 | round)) & mask;
            left = right;
            right = mixed;
        }
        value = left << half | right;
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}
