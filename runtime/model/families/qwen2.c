#include "runtime/model/families/llama.h"

const Family QWEN2 = {
    .type = "qwen2",
    .architecture = "Qwen2ForCausalLM",
    .anatomy = &LLAMA_ANATOMY,
    .vocabulary = {"vocab_size", 151936},
    .context = {"max_position_embeddings", 32768},
    .width = {"hidden_size", 4096},
    .layers = {"num_hidden_layers", 32},
    .query_heads = {"num_attention_heads", 32},
    .key_value_heads = {"num_key_value_heads", 32},
    .head_size = {"head_dim", 0},
    .mlp_width = {"intermediate_size", 22016},
    .norm_epsilon = {"rms_norm_eps", 1e-6},
    .tied = {"tie_word_embeddings", false},
    .qkv_bias = {NULL, true},
    .attention_dropout = {"attention_dropout", 0},
    .uses_window = {"use_sliding_window", false},
    .window = {"sliding_window", 4096},
    .first_window_layer = {"max_window_layers", 28},
    .activation = {"hidden_act", "silu"},
    .padding_key = "pad_token_id",
};
