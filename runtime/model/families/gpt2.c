#include "runtime/model/families/family.h"

static const BlockPlan GPT2_BLOCK = {
    .sublayers = {{SUBLAYER_ATTENTION, .norm = "ln_1", .input = {"attn.c_attn"}, .output = {"attn.c_proj"}},
                  {SUBLAYER_MLP, .norm = "ln_2", .input = {"mlp.c_fc"}, .output = {"mlp.c_proj"}}},
};

static const Anatomy GPT2_ANATOMY = {
    .prefix = "transformer.",
    .embedding = "wte",
    .position_embedding = "wpe",
    .layers = "h",
    .block = &GPT2_BLOCK,
    .final_norm = "ln_f",
    .norm = NORM_LAYER,
    .input_major = true,
    .shrinks_outputs = true,
    .lora_targets = {"c_attn"},
};

const Family GPT2 = {
    .type = "gpt2",
    .architecture = "GPT2LMHeadModel",
    .classifier = "GPT2ForSequenceClassification",
    .anatomy = &GPT2_ANATOMY,
    .gguf = {.architecture = "gpt2", .activation = ACTIVATION_GELU_TANH},
    .vocabulary = {"vocab_size", 50257},
    .context = {"n_positions", 1024},
    .width = {"n_embd", 768},
    .layers = {"n_layer", 12},
    .query_heads = {"n_head", 12},
    .mlp_width = {"n_inner", 0},
    .norm_epsilon = {"layer_norm_epsilon", 1e-5},
    .tied = {"tie_word_embeddings", true},
    .qkv_bias = {NULL, true},
    .output_bias = {NULL, true},
    .mlp_bias = {NULL, true},
    .embedding_dropout = {"embd_pdrop", 0.1},
    .attention_dropout = {"attn_pdrop", 0.1},
    .residual_dropout = {"resid_pdrop", 0.1},
    .activation = {"activation_function", "gelu_new"},
    .scale_key = "scale_attn_weights",
    .scale_by_layer_key = "scale_attn_by_inverse_layer_idx",
    .aliases = {{"n_positions", "max_position_embeddings"},
                {"n_embd", "hidden_size"},
                {"n_layer", "num_hidden_layers"},
                {"n_head", "num_attention_heads"}},
};
