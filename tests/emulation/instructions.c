// Warp-wide instructions and 16-bit conversions. The layouts are written from the PTX manual's formulas, element by
// element, and owe nothing to the kernels.
#include <math.h>
#include <string.h>

#include "tests/emulation/device.h"

enum { WARP = 32 };

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

float emulation_from_bf16(uint16_t bits) {
    return float_of((uint32_t)bits << 16);
}

uint16_t emulation_to_bf16(float value) {
    uint32_t bits = bits_of(value);
    return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

float emulation_from_f16(uint16_t bits) {
    uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                      : exponent == 0 ? (float)fraction * 0x1p-24F
                                      : float_of((exponent + 112) << 23 | fraction << 13);
    return bits >> 15 ? -magnitude : magnitude;
}

uint16_t emulation_to_f16(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000, bits = bits_of(fabsf(value));
    if (isnan(value))
        return 0x7fff;
    if (fabsf(value) >= 65520)
        return sign | 0x7c00;
    if (fabsf(value) < 0x1p-14F)
        return sign | (uint32_t)rintf(fabsf(value) * 0x1p24F);
    return sign | (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

void emulation_shuffle_xor(void *const operands[WARP]) {
    for (int lane = 0; lane < WARP; lane++) {
        ShuffleOperands *own = operands[lane];
        own->result = ((const ShuffleOperands *)operands[(lane ^ own->distance) % WARP])->value;
    }
}

// Lanes 8 m to 8 m + 7 address the rows of matrix m. Each group of four lanes receives a row, or a column if
// transposed.
static void load_matrices(void *const operands[WARP], bool transposed) {
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < WARP; lane++) {
        const LoadMatricesOperands *own = operands[lane];
        emulation_require_shared(own->row, sizeof matrices[0][0], "ldmatrix");
        memcpy(matrices[lane / 8][lane % 8], own->row, sizeof matrices[0][0]);
    }
    for (int lane = 0; lane < WARP; lane++)
        for (int m = 0, line = lane / 4, at = lane % 4 * 2; m < 4; m++) {
            uint32_t low = transposed ? matrices[m][at][line] : matrices[m][line][at];
            uint32_t high = transposed ? matrices[m][at + 1][line] : matrices[m][line][at + 1];
            ((const LoadMatricesOperands *)operands[lane])->pairs[m] = low | high << 16;
        }
}

void emulation_load_matrices(void *const operands[WARP]) {
    load_matrices(operands, false);
}

void emulation_load_matrices_transposed(void *const operands[WARP]) {
    load_matrices(operands, true);
}

// m16n8k16, where `i` numbers a lane's elements from the low half of its first register.
static inline void mma(void *const operands[WARP], float (*widen)(uint16_t)) {
    float a[16][16], b[16][8], product[16][8] = {0};
    int wrong_rows = emulation_fault("mma", NULL) ? 8 : 0;
    for (int lane = 0; lane < WARP; lane++) {
        const MmaOperands *own = operands[lane];
        int group = lane >> 2, in_group = lane % 4;
        for (int i = 0; i < 8; i++) {
            int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
            a[row ^ wrong_rows][in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = widen(own->a[i / 2] >> i % 2 * 16);
        }
        for (int i = 0; i < 4; i++)
            b[in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = widen(own->b[i / 2] >> i % 2 * 16);
    }
    for (int row = 0; row < 16; row++)
        for (int depth = 0; depth < 16; depth++)
            for (int column = 0; column < 8; column++)
                product[row][column] += a[row][depth] * b[depth][column];
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++)
            ((const MmaOperands *)operands[lane])->c[i] +=
                product[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
    emulated_counts.tensor_core_instructions++;
}

void emulation_mma_bf16(void *const operands[WARP]) {
    mma(operands, emulation_from_bf16);
}

void emulation_mma_f16(void *const operands[WARP]) {
    mma(operands, emulation_from_f16);
}
