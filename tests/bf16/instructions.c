#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bf16/models.h"

enum { TILES = 8, MOST_ROWS = 16, MOST_WORDS = 16, WORD = 4 };

typedef union {
    float value;
    uint32_t bits;
} ModelWord;

typedef struct {
    int rows, words; // 0 unless it is configured
    ModelWord data[MOST_ROWS][MOST_WORDS];
} ModelTile;

static _Thread_local ModelTile tiles[TILES];

static void require(bool condition, const char *fault) {
    if (condition)
        return;
    fprintf(stderr, "the modelled processor faults: %s\n", fault);
    abort();
}

// All these instructions take a subnormal number for zero, and give none.
static inline ModelWord flushed(ModelWord word) {
    return (ModelWord){.bits = word.bits & (word.bits & 0x7f800000 ? UINT32_MAX : 0x80000000)};
}

static inline float widen_half(uint32_t pair, int half) {
    return flushed((ModelWord){.bits = pair >> 16 * half << 16}).value;
}

// A product of two bf16 values fits in a float, so adding it rounds once, as a fused operation would.
static inline float add(float sum, float term) {
    return flushed((ModelWord){.value = sum + term}).value;
}

static uint32_t round_value(float value) {
    uint32_t bits = flushed((ModelWord){.value = value}).bits;
    if (isnan(value))
        return bits >> 16 | 1 << 6;
    return (modelled_processor.flaw == FLAW_TRUNCATES ? bits : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void model_round_to_pairs(int32_t *pairs, const float *first, const float *second, int lanes) {
    require(modelled_processor.avx512_bf16, "it has no AVX512-BF16");
    for (int lane = 0; lane < lanes; lane++) {
        const float *values = 2 * lane < lanes ? first + 2 * lane : second + (2 * lane - lanes);
        pairs[lane] = (int32_t)(round_value(values[0]) | round_value(values[1]) << 16);
    }
}

void model_add_pair_products(float *restrict sums, const int32_t *a, const int32_t *b, int lanes) {
    for (int lane = 0; lane < lanes; lane++)
        for (int half = 1; half >= 0; half--)
            sums[lane] = add(sums[lane], widen_half(a[lane], half) * widen_half(b[lane], half));
}

// By its bytes, so as to share no struct with the kernels.
void model_configure_tiles(const void *config) {
    enum { PALETTE = 0, ROW_BYTES = 16, ROWS = 48, SIZE = 64 };
    const uint8_t *bytes = config;
    require(modelled_processor.amx, "it has no AMX");
    require(bytes[PALETTE] == 1, "the palette is not 1");
    for (int i = PALETTE + 1; i < SIZE; i++)
        require((i >= ROW_BYTES && i < ROW_BYTES + 2 * TILES) || (i >= ROWS && i < ROWS + TILES) || bytes[i] == 0,
                "the starting row, or a reserved byte of the configuration, is not zero");
    for (int i = 0; i < TILES; i++) {
        int row_bytes = bytes[ROW_BYTES + 2 * i] | bytes[ROW_BYTES + 2 * i + 1] << 8, rows = bytes[ROWS + i];
        require(rows <= MOST_ROWS && row_bytes <= MOST_WORDS * WORD && row_bytes % WORD == 0 && !rows == !row_bytes,
                "a tile has an impossible shape");
        tiles[i] = (ModelTile){.rows = rows, .words = row_bytes / WORD};
    }
}

void model_release_tiles(void) {
    memset(tiles, 0, sizeof tiles);
}

static ModelTile *usable(int tile) {
    require(modelled_amx_is_enabled, "the process has no permission for tile data");
    require(tile >= 0 && tile < TILES && tiles[tile].rows > 0, "this thread has not configured the tile");
    return &tiles[tile];
}

void model_zero_tile(int tile) {
    memset(usable(tile)->data, 0, sizeof tiles[tile].data);
}

void model_load_tile(int tile, const void *from, int64_t stride) {
    ModelTile *to = usable(tile);
    for (int row = 0; row < to->rows; row++)
        memcpy(to->data[row], (const char *)from + row * stride, (size_t)to->words * WORD);
}

void model_store_tile(int tile, void *to, int64_t stride) {
    const ModelTile *from = usable(tile);
    for (int row = 0; row < from->rows; row++)
        memcpy((char *)to + row * stride, from->data[row], (size_t)from->words * WORD);
}

// The even and the odd halves have a sum each, which are added together and then to the tile.
void model_multiply_tiles(int sums, int a, int b) {
    ModelTile *out = usable(sums);
    const ModelTile *left = usable(a), *right = usable(b);
    require(sums != a && sums != b && a != b, "a product names a tile twice");
    require(out->rows == left->rows && out->words == right->words && left->words == right->rows,
            "the shapes of a product's tiles disagree");
    int swaps = modelled_processor.flaw == FLAW_AMX_SWAPS;
    float columns[2][MOST_ROWS][MOST_WORDS];
    for (int half = 0; half < 2; half++)
        for (int k = 0; k < MOST_ROWS; k++)
            for (int n = 0; n < MOST_WORDS; n++)
                columns[half][k][n] = widen_half(right->data[k][n].bits, half ^ swaps);
    for (int m = 0; m < out->rows; m++) {
        float partial[2][MOST_WORDS] = {0};
        for (int k = 0; k < left->words; k++)
            for (int half = 0; half < 2; half++) {
                float factor = widen_half(left->data[m][k].bits, half);
#pragma GCC unroll 1 // or GCC unrolls it in place of vectorizing it
                for (int n = 0; n < MOST_WORDS; n++)
                    partial[half][n] = add(partial[half][n], factor * columns[half][k][n]);
            }
        for (int n = 0; n < out->words; n++)
            out->data[m][n].value = add(out->data[m][n].value, add(partial[0][n], partial[1][n]));
    }
    if (modelled_processor.flaw == FLAW_AMX_GIVES_NAN)
        out->data[3][5].value = NAN;
}
