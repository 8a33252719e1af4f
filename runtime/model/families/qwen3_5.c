#include "runtime/model/families/llama.h"

static const BlockPlan QWEN3_5_LINEAR_BLOCK = {
    .sublayers = {{SUBLAYER_DELTA_NET, .norm = "input_layernorm",
                   .input = {"linear_attn.in_proj_qkv", "linear_attn.in_proj_z", "linear_attn.in_proj_b",
                             "linear_attn.in_proj_a"},
                   .output = {"linear_attn.out_proj"}},
                  {SUBLAYER_MLP, .norm = "post_attention_layernorm", LLAMA_MLP}},
};

static const Anatomy QWEN3_5_ANATOMY = {
    LLAMA_OUTLINE,
    .block = &LLAMA_BLOCK,
    .linear_block = &QWEN3_5_LINEAR_BLOCK,
    .norm_offset = 1,
    .qkv_order = QKV_WITH_GATES,
    .delta_net = {.convolution = "linear_attn.conv1d",
                  .norm = "linear_attn.norm",
                  .log_rate = "linear_attn.A_log",
                  .step_bias = "linear_attn.dt_bias"},
    .lora_targets = {"q_proj", "v_proj", "in_proj_qkv"},
};

// Qwen3.6 and 3.8 have this type too.
const Family QWEN3_5 = {
    .type = "qwen3_5_text",
    .architecture = "Qwen3_5ForCausalLM",
    .classifier = "Qwen3_5TextForSequenceClassification",
    .anatomy = &QWEN3_5_ANATOMY,
    .wrapper = {.type = "qwen3_5",
                .architecture = "Qwen3_5ForConditionalGeneration",
                .classifier = "Qwen3_5ForSequenceClassification",
                .prefix = "model.language_model."},
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .carried = {"model.visual.*", "mtp.*"},
    .vocabulary = {"vocab_size", 248320},
    .context = {"max_position_embeddings", 32768},
    .width = {"hidden_size", 4096},
    .layers = {"num_hidden_layers", 32},
    .query_heads = {"num_attention_heads", 16},
    .key_value_heads = {"num_key_value_heads", 4},
    .head_size = {"head_dim", 256},
    .mlp_width = {"intermediate_size", 12288},
    .norm_epsilon = {"rms_norm_eps", 1e-6},
    .tied = {"tie_word_embeddings", false},
    .qkv_bias = {"attention_bias", false},
    .output_bias = {"attention_bias", false},
    .attention_dropout = {"attention_dropout", 0},
    .padding = {"pad_token_id", NO_TOKEN},
    .activation = {"hidden_act", "silu"},
    .rope = {.theta = {"rope_theta", 10000}, .share = {"partial_rotary_factor", 0.25}},
    .full_interval = {"full_attention_interval", 4},
    .delta_net = {.key_heads = {"linear_num_key_heads", 16},
                  .value_heads = {"linear_num_value_heads", 32},
                  .key_size = {"linear_key_head_dim", 128},
                  .value_size = {"linear_value_head_dim", 128},
                  .taps = {"linear_conv_kernel_dim", 4}},
};
