#pragma once

#include "runtime/model/families/family.h"

// What most families have taken over: RMS norms, rotary positions, a gated MLP, and these names.
#define LLAMA_OUTLINE                                                                                                  \
    .prefix = "model.", .embedding = "embed_tokens", .layers = "layers", .final_norm = "norm", .norm = NORM_RMS,       \
    .gated = true
#define LLAMA_ATTENTION                                                                                                \
    .input = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, .output = {"self_attn.o_proj"}
#define LLAMA_MLP .input = {"mlp.gate_proj", "mlp.up_proj"}, .output = {"mlp.down_proj"}
#define LLAMA_GGUF                                                                                                     \
    {                                                                                                                  \
        .architecture = "llama", .activation = ACTIVATION_SILU, .takes_any_bias = true, .rope = {                      \
            .pairs_neighbours = true,                                                                                  \
            .takes_two_sets = true,                                                                                    \
            .divisors = GGUF_DIVISORS_OPTIONAL                                                                         \
        }                                                                                                              \
    }

extern const BlockPlan LLAMA_BLOCK;
extern const Anatomy LLAMA_ANATOMY;
