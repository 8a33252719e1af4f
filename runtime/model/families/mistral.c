#include "runtime/model/families/llama.h"

const Family MISTRAL = {
    .type = "mistral",
    .architecture = "MistralForCausalLM",
    .classifier = "MistralForSequenceClassification",
    .anatomy = &LLAMA_ANATOMY,
    .vocabulary = {"vocab_size", 32000},
    .context = {"max_position_embeddings", 131072},
    .width = {"hidden_size", 4096},
    .layers = {"num_hidden_layers", 32},
    .query_heads = {"num_attention_heads", 32},
    .key_value_heads = {"num_key_value_heads", 8},
    .head_size = {"head_dim", 0},
    .mlp_width = {"intermediate_size", 14336},
    .norm_epsilon = {"rms_norm_eps", 1e-6},
    .tied = {"tie_word_embeddings", false},
    .attention_dropout = {"attention_dropout", 0},
    .uses_window = {NULL, true},
    .window = {"sliding_window", 4096},
    .activation = {"hidden_act", "silu"},
    .padding = {"pad_token_id", NO_TOKEN},
    .rope.theta = {"rope_theta", 10000},
};
