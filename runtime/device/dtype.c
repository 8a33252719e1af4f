#include "runtime/device/dtype.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef union {
    float value;
    uint32_t bits;
} FloatBits;

// No step may give a subnormal float, which a CPU task would take for zero. So a subnormal half gets the leading one of
// the least normal half, which is then subtracted.
static float half_to_float(uint16_t half) {
    uint32_t exponent = half & 0x7c00, least_normal = exponent == 0 ? 113U << 23 : 0;
    uint32_t rebias = exponent == 0x7c00 ? 224U << 23 : exponent == 0 ? least_normal : 112U << 23;
    FloatBits magnitude = {.bits = ((uint32_t)(half & 0x7fff) << 13) + rebias};
    magnitude.value -= (FloatBits){.bits = least_normal}.value;
    magnitude.bits |= (uint32_t)(half & 0x8000) << 16;
    return magnitude.value;
}

static uint16_t float_to_half(float value) {
    uint32_t sign = (FloatBits){.value = value}.bits >> 16 & 0x8000;
    FloatBits magnitude = {.value = fabsf(value)};
    if (isnan(value))
        return (uint16_t)(sign | 0x7e00);
    if (magnitude.value >= 65520.0F)
        return (uint16_t)(sign | 0x7c00);
    if (magnitude.value < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)lrintf(magnitude.value * 0x1p24F));
    return (uint16_t)(sign | (magnitude.bits - (112U << 23) + 0xfff + (magnitude.bits >> 13 & 1)) >> 13);
}

static uint16_t float_to_bfloat(float value) {
    uint32_t bits = (FloatBits){.value = value}.bits;
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static uint16_t load_16_bits(const void *elements, size_t index) {
    uint16_t bits;
    memcpy(&bits, (const char *)elements + index * sizeof bits, sizeof bits);
    return bits;
}

static void read_f32(float *to, const void *from, size_t count) {
    memcpy(to, from, count * sizeof *to);
}

static void write_f32(void *to, const float *from, size_t count) {
    memcpy(to, from, count * sizeof *from);
}

static void read_bf16(float *to, const void *from, size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] = (FloatBits){.bits = (uint32_t)load_16_bits(from, i) << 16}.value;
}

static void write_bf16(void *to, const float *from, size_t count) {
    for (size_t i = 0; i < count; i++)
        ((uint16_t *)to)[i] = float_to_bfloat(from[i]);
}

static void read_f16(float *to, const void *from, size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] = half_to_float(load_16_bits(from, i));
}

static void write_f16(void *to, const float *from, size_t count) {
    for (size_t i = 0; i < count; i++)
        ((uint16_t *)to)[i] = float_to_half(from[i]);
}

const DTypeTraits DTYPE_TRAITS[DTYPE_COUNT] = {
    [DTYPE_F32] = {"fp32", "F32", sizeof(float), read_f32, write_f32},
    [DTYPE_BF16] = {"bf16", "BF16", sizeof(uint16_t), read_bf16, write_bf16},
    [DTYPE_F16] = {"fp16", "F16", sizeof(uint16_t), read_f16, write_f16},
};
