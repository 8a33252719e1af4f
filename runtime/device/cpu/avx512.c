#include "runtime/device/cpu/base/cpu.h"

#ifdef __x86_64__
#define KERNELS_AVX512
#define OPERATIONS cpu_avx512_operations
#include "runtime/device/cpu/kernels/operations.h"
#endif
