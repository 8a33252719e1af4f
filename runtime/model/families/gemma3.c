#include "runtime/model/families/llama.h"

static const BlockPlan GEMMA3_BLOCK = {
    .sublayers = {{SUBLAYER_ATTENTION, .norm = "input_layernorm", .output_norm = "post_attention_layernorm",
                   LLAMA_ATTENTION},
                  {SUBLAYER_MLP, .norm = "pre_feedforward_layernorm", .output_norm = "post_feedforward_layernorm",
                   LLAMA_MLP}},
};

static const Anatomy GEMMA3_ANATOMY = {
    LLAMA_OUTLINE,
    .block = &GEMMA3_BLOCK,
    .norm_offset = 1,
    .scales_embedding = true,
    .lora_targets = {"q_proj", "v_proj"},
};

// Transformers stores attn_logit_softcapping, and never applies it.
const Family GEMMA3 = {
    .type = "gemma3_text",
    .architecture = "Gemma3ForCausalLM",
    .classifier = "Gemma3TextForSequenceClassification",
    .anatomy = &GEMMA3_ANATOMY,
    .wrapper = {.type = "gemma3",
                .architecture = "Gemma3ForConditionalGeneration",
                .classifier = "Gemma3ForSequenceClassification",
                .prefix = "model.language_model.",
                .stored_prefix = "language_model.model.",
                .stored_head = "language_model.lm_head",
                .tied = true,
                .ignores_soft_cap = true},
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .carried = {"*vision_tower.*", "*multi_modal_projector.*"},
    .vocabulary = {"vocab_size", 262208},
    .context = {"max_position_embeddings", 131072},
    .width = {"hidden_size", 2304},
    .layers = {"num_hidden_layers", 26},
    .query_heads = {"num_attention_heads", 8},
    .key_value_heads = {"num_key_value_heads", 4},
    .head_size = {"head_dim", 256},
    .mlp_width = {"intermediate_size", 9216},
    .norm_epsilon = {"rms_norm_eps", 1e-6},
    .tied = {"tie_word_embeddings", true},
    .qkv_bias = {"attention_bias", false},
    .output_bias = {"attention_bias", false},
    .attention_dropout = {"attention_dropout", 0},
    .padding = {"pad_token_id", 0},
    .activation = {"hidden_activation", "gelu_pytorch_tanh"},
    .soft_cap_key = "final_logit_softcapping",
    .bidirectional_key = "use_bidirectional_attention",
    .score_divisor = {"query_pre_attn_scalar", 256},
    .rope = {.by_layer_type = true, .theta = {"rope_theta", 1e6}, .sliding_theta = {"rope_local_base_freq", 1e4}},
    .full_interval = {"sliding_window_pattern", 6},
    .uses_window = {NULL, true},
    .window = {"sliding_window", 4096},
};
