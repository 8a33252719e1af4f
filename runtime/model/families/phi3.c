#include "runtime/model/families/llama.h"

static const BlockPlan PHI3_BLOCK = {
    .sublayers = {{SUBLAYER_ATTENTION, .norm = "input_layernorm", .input = {"self_attn.qkv_proj"},
                   .output = {"self_attn.o_proj"}},
                  {SUBLAYER_MLP, .norm = "post_attention_layernorm", .input = {"mlp.gate_up_proj"},
                   .output = {"mlp.down_proj"}}},
};

static const Anatomy PHI3_ANATOMY = {LLAMA_OUTLINE, .block = &PHI3_BLOCK, .lora_targets = {"qkv_proj"}};

// Phi-4 has this type too. Transformers stores embd_pdrop, and never applies it.
const Family PHI3 = {
    .type = "phi3",
    .architecture = "Phi3ForCausalLM",
    .classifier = "Phi3ForSequenceClassification",
    .anatomy = &PHI3_ANATOMY,
    .gguf = {.architecture = "phi3",
             .activation = ACTIVATION_SILU,
             .heads_fill_width = true,
             .rope.takes_two_sets = true},
    .vocabulary = {"vocab_size", 32064},
    .context = {"max_position_embeddings", 4096},
    .width = {"hidden_size", 3072},
    .layers = {"num_hidden_layers", 32},
    .query_heads = {"num_attention_heads", 32},
    .key_value_heads = {"num_key_value_heads", 0},
    .head_size = {"head_dim", 0},
    .mlp_width = {"intermediate_size", 8192},
    .norm_epsilon = {"rms_norm_eps", 1e-5},
    .tied = {"tie_word_embeddings", false},
    .attention_dropout = {"attention_dropout", 0},
    .residual_dropout = {"resid_pdrop", 0},
    .padding = {"pad_token_id", 32000},
    .activation = {"hidden_act", "silu"},
    .rope = {.theta = {"rope_theta", 10000},
             .share = {"partial_rotary_factor", 1},
             .original_context = 4096,
             .yarn_means_longrope = true},
    .uses_window = {NULL, true},
    .window = {"sliding_window", 0},
};
