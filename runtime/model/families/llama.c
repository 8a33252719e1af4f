#include "runtime/model/families/llama.h"

const BlockPlan LLAMA_BLOCK = {
    .sublayers = {{SUBLAYER_ATTENTION, .norm = "input_layernorm", LLAMA_ATTENTION},
                  {SUBLAYER_MLP, .norm = "post_attention_layernorm", LLAMA_MLP}},
};

const Anatomy LLAMA_ANATOMY = {
    LLAMA_OUTLINE,
    .block = &LLAMA_BLOCK,
    .lora_targets = {"q_proj", "v_proj"},
};

const Family LLAMA = {
    .type = "llama",
    .architecture = "LlamaForCausalLM",
    .classifier = "LlamaForSequenceClassification",
    .anatomy = &LLAMA_ANATOMY,
    .gguf = LLAMA_GGUF,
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
    .padding = {"pad_token_id", NO_TOKEN},
    .rope.theta = {"rope_theta", 10000},
};
