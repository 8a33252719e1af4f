#include "runtime/model/families/llama.h"

static const BlockPlan LLAMA_BLOCK = {{
    {SUBLAYER_ATTENTION, .norm = "input_layernorm",
     .input = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, .output = {"self_attn.o_proj"}},
    {SUBLAYER_MLP, .norm = "post_attention_layernorm", .input = {"mlp.gate_proj", "mlp.up_proj"},
     .output = {"mlp.down_proj"}},
}};

const Anatomy LLAMA_ANATOMY = {
    .prefix = "model.",
    .embedding = "embed_tokens",
    .layers = "layers",
    .block = &LLAMA_BLOCK,
    .final_norm = "norm",
    .norm = NORM_RMS,
    .gated = true,
    .lora_targets = {"q_proj", "v_proj"},
};

const Family LLAMA = {
    .type = "llama",
    .architecture = "LlamaForCausalLM",
    .anatomy = &LLAMA_ANATOMY,
    .vocabulary = {"vocab_size", 32000},
    .context = {"max_position_embeddings", 2048},
    .width = {"hidden_size", 4096},
    .layers = {"num_hidden_layers", 32},
    .query_heads = {"num_attention_heads", 32},
    .key_value_heads = {"num_key_value_heads", 0},
    .head_size = {"head_dim", 0},
    .mlp_width = {"intermediate_size", 11008},
    .norm_epsilon = {"rms_norm_eps", 1e-6},
    .tied = {"tie_word_embeddings", false},
    .qkv_bias = {"attention_bias", false},
    .output_bias = {"attention_bias", false},
    .mlp_bias = {"mlp_bias", false},
    .attention_dropout = {"attention_dropout", 0},
    .activation = {"hidden_act", "silu"},
    .padding_key = "pad_token_id",
};
