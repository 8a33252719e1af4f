#include "runtime/device/cpu/base/cpu.h"

#ifdef __x86_64__
#define KERNELS_AVX512
#include "runtime/device/cpu/bf16/instructions.h"
#include "runtime/device/cpu/bf16/product.h"
#else
// No other processor has a unit to call it with.
void cpu_bf16_matmul(Backend *backend, Bf16Unit unit, const Matmul *op) {
    (void)backend, (void)unit, (void)op;
}
#endif
