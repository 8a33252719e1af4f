// Plain C models of the instructions for bf16, as Intel's manual defines them, and of a processor that has them.
// A program that links tests/bf16/ runs the product's own kernels over these, on any machine.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    FLAW_NONE,
    FLAW_TRUNCATES,     // conversion does not round
    FLAW_AMX_SWAPS,     // AMX takes the halves of a pair of `b` the other way round
    FLAW_AMX_GIVES_NAN, // in one element of a tile
} ModelFlaw;

typedef struct {
    bool amx, avx512_bf16, is_amd;
    bool refuses_amx; // its operating system does
    ModelFlaw flaw;
} ModelledProcessor;

// It has no bf16 until a test says otherwise. The rest of it is the real processor.
extern ModelledProcessor modelled_processor;
extern bool modelled_amx_is_enabled;

// Each ends the program where the instruction would fault.

// VCVTNE2PS2BF16 and VDPBF16PS, on vectors of any number of lanes.
void model_round_to_pairs(int32_t *pairs, const float *first, const float *second, int lanes);
void model_add_pair_products(float *sums, const int32_t *a, const int32_t *b, int lanes);

// LDTILECFG, TILERELEASE, TILEZERO, TILELOADD, TILESTORED and TDPBF16PS. Each thread has its own tiles.
void model_configure_tiles(const void *config);
void model_release_tiles(void);
void model_zero_tile(int tile);
void model_load_tile(int tile, const void *from, int64_t stride);
void model_store_tile(int tile, void *to, int64_t stride);
void model_multiply_tiles(int sums, int a, int b);
