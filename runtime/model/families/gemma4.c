#include "runtime/model/families/llama.h"

static const BlockPlan GEMMA4_BLOCK = {
    .sublayers = {{SUBLAYER_ATTENTION, .norm = "input_layernorm", .output_norm = "post_attention_layernorm",
                   LLAMA_ATTENTION},
                  {SUBLAYER_MLP, .norm = "pre_feedforward_layernorm", .output_norm = "post_feedforward_layernorm",
                   LLAMA_MLP},
                  {SUBLAYER_LAYER_INPUT, .output_norm = "post_per_layer_input_norm", .input = {"per_layer_input_gate"},
                   .output = {"per_layer_projection"}}},
    .scalar = "layer_scalar",
};

static const Anatomy GEMMA4_ANATOMY = {
    LLAMA_OUTLINE,
    .block = &GEMMA4_BLOCK,
    .normalizes_values = true,
    .scales_embedding = true,
    .layer_inputs = {.embedding = "embed_tokens_per_layer",
                     .projection = "per_layer_model_projection",
                     .norm = "per_layer_projection_norm"},
    .lora_targets = {"q_proj", "v_proj"},
};

// Files may also have keys and values for the layers that borrow theirs, which some readers insist on.
// clang-format off
#define GEMMA4_SETTINGS \
    .anatomy = &GEMMA4_ANATOMY, \
    .query_norm = "self_attn.q_norm", \
    .key_norm = "self_attn.k_norm", \
    .carried = {"*vision*", "*audio*", "*.self_attn.[kv]_*"}, \
    .gguf = {.architecture = "gemma4", .activation = ACTIVATION_GELU_TANH, .has_unit_scale = true, \
             .layer_types = GGUF_TYPES_LISTED, .rope.divisors = GGUF_DIVISORS_REQUIRED}, \
    .vocabulary = {"vocab_size", 262144}, \
    .width = {"hidden_size", 2304}, \
    .layers = {"num_hidden_layers", 30}, \
    .query_heads = {"num_attention_heads", 8}, \
    .key_value_heads = {"num_key_value_heads", 4}, \
    .head_size = {"head_dim", 256}, \
    .mlp_width = {"intermediate_size", 9216}, \
    .norm_epsilon = {"rms_norm_eps", 1e-6}, \
    .tied = {"tie_word_embeddings", true}, \
    .qkv_bias = {"attention_bias", false}, \
    .output_bias = {"attention_bias", false}, \
    .attention_dropout = {"attention_dropout", 0}, \
    .padding = {"pad_token_id", 0}, \
    .activation = {"hidden_activation", "gelu_pytorch_tanh"}, \
    .soft_cap_key = "final_logit_softcapping", \
    .bidirectional_key = "use_bidirectional_attention", \
    .experts_key = "enable_moe_block", \
    .score_divisor = {NULL, 1}, \
    .rope = {.by_layer_type = true, .theta = {NULL, 1e6}, .sliding_theta = {NULL, 1e4}, .proportional_share = 0.25}, \
    .full_interval = {NULL, 6}, \
    .ends_with_full_layer = true, \
    .uses_window = {NULL, true}, \
    .full_layers = {.head_size = {"global_head_dim", 512}, \
                    .key_value_heads = {"num_global_key_value_heads", 0}, \
                    .keys_are_values = {"attention_k_eq_v", false}}, \
    .borrowing_layers = {.count = {"num_kv_shared_layers", 0}, .double_mlp = {"use_double_wide_mlp", false}}
// clang-format on

const Family GEMMA4 = {
    GEMMA4_SETTINGS,
    .type = "gemma4_text",
    .architecture = "Gemma4ForCausalLM",
    .wrapper = {.type = "gemma4",
                .architecture = "Gemma4ForConditionalGeneration",
                .prefix = "model.language_model.",
                .tied = true},
    .context = {"max_position_embeddings", 131072},
    .window = {"sliding_window", 512},
    .layer_inputs = {.width = {"hidden_size_per_layer_input", 256},
                     .vocabulary = {"vocab_size_per_layer_input", 262144}},
};

const Family GEMMA4_UNIFIED = {
    GEMMA4_SETTINGS,
    .type = "gemma4_unified_text",
    .architecture = "Gemma4UnifiedForCausalLM",
    .wrapper = {.type = "gemma4_unified",
                .architecture = "Gemma4UnifiedForConditionalGeneration",
                .prefix = "model.language_model.",
                .tied = true},
    .context = {"max_position_embeddings", 262144},
    .window = {"sliding_window", 1024},
};
