#include "runtime/device/dtype.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef union {
    float value;
    uint32_t bits;
} FloatBits;

static float half_to_float(uint16_t half) {
    // Moved into place, the exponent is 112 too low; multiplying mends that for subnormals too.
    FloatBits magnitude = {.bits = (uint32_t)(half & 0x7fff) << 13};
    magnitude.value *= 0x1p112F;
    if ((half & 0x7c00) == 0x7c00)
        magnitude.bits |= 0x7f800000;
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

const char *dtype_name(DType type) {
    return type == DTYPE_F32 ? "fp32" : type == DTYPE_BF16 ? "bf16" : "fp16";
}

const char *precision_name(DType type, bool tf32) {
    return type == DTYPE_F32 && tf32 ? "tf32" : dtype_name(type);
}

void dtype_to_floats(float *to, const void *from, DType type, size_t count) {
    if (type == DTYPE_F32) {
        memcpy(to, from, count * sizeof *to);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, (const char *)from + i * sizeof bits, sizeof bits);
        to[i] = type == DTYPE_F16 ? half_to_float(bits) : (FloatBits){.bits = (uint32_t)bits << 16}.value;
    }
}

void dtype_from_floats(void *to, DType type, const float *from, size_t count) {
    if (type == DTYPE_F32) {
        memcpy(to, from, count * sizeof *from);
        return;
    }
    uint16_t *narrow = to;
    for (size_t i = 0; i < count; i++)
        narrow[i] = type == DTYPE_F16 ? float_to_half(from[i]) : float_to_bfloat(from[i]);
}
