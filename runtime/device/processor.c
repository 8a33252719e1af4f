#include "runtime/device/processor.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

// The numbers are spelt out, since compilers disagree on their names and older headers lack them.
enum { TILE_CONFIG_STATE = 17, TILE_DATA_STATE = 18 };

static bool has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

// Only where there is AVX, and so XGETBV.
static bool has_bf16_tiles(void) {
    const unsigned amx_bf16 = 1 << 22, amx_tile = 1 << 24, states = 1 << TILE_CONFIG_STATE | 1 << TILE_DATA_STATE;
    unsigned eax, ebx, ecx, edx, saved_states;
    __asm__ volatile("xgetbv" : "=a"(saved_states), "=d"(edx) : "c"(0));
    return (saved_states & states) == states && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && edx & amx_bf16 &&
           edx & amx_tile;
}

Processor processor_inspect(void) {
    Processor has = {.is_amd = __builtin_cpu_is("amd")};
    has.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
    has.avx512 = has.avx2 && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    has.avx512_bf16 = has.avx512 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512bf16");
    has.amx = has.avx512_bf16 && has_bf16_tiles();
    return has;
}

bool processor_enable_amx(void) {
    const long request_permission = 0x1023; // ARCH_REQ_XCOMP_PERM
    return syscall(SYS_arch_prctl, request_permission, (long)TILE_DATA_STATE) == 0;
}
#else
Processor processor_inspect(void) {
    return (Processor){0};
}

bool processor_enable_amx(void) {
    return false;
}
#endif
