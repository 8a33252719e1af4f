// The instructions for bf16. The kernels take them from whoever includes them, so that tests can give models instead.
// They take AMX's intrinsics as they are.
#pragma once

#include <immintrin.h>

#include "runtime/device/cpu/kernels/vector.h"

// The lanes of `first` and then of `second`, each rounded to the nearest bf16, with ties to even. Two fill a lane of
// the result, the earlier in its low half.
INLINE Integers round_to_pairs(Vector first, Vector second) {
    return (Integers)_mm512_cvtne2ps_pbh(second, first);
}

// In each lane, sum + the dot product of two pairs.
INLINE Vector add_pair_products(Vector sum, Integers a, Integers b) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}
