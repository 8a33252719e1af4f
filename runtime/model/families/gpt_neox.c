#include "runtime/model/families/family.h"

static const BlockPlan GPT_NEOX_BLOCK = {
    .sublayers = {{SUBLAYER_ATTENTION, .norm = "input_layernorm", .input = {"attention.query_key_value"},
                   .output = {"attention.dense"}},
                  {SUBLAYER_MLP, .norm = "post_attention_layernorm", .input = {"mlp.dense_h_to_4h"},
                   .output = {"mlp.dense_4h_to_h"}}},
};

static const Anatomy GPT_NEOX_ANATOMY = {
    .prefix = "gpt_neox.",
    .stored_head = "embed_out",
    .embedding = "embed_in",
    .layers = "layers",
    .block = &GPT_NEOX_BLOCK,
    .final_norm = "final_layer_norm",
    .norm = NORM_LAYER,
    .qkv_order = QKV_BY_HEAD,
    .lora_targets = {"query_key_value"},
};

const Family GPT_NEOX = {
    .type = "gpt_neox",
    .architecture = "GPTNeoXForCausalLM",
    .classifier = "GPTNeoXForSequenceClassification",
    .anatomy = &GPT_NEOX_ANATOMY,
    .gguf = {.architecture = "gptneox", .activation = ACTIVATION_GELU_TANH, .needs_head = true},
    .vocabulary = {"vocab_size", 50432},
    .context = {"max_position_embeddings", 2048},
    .width = {"hidden_size", 6144},
    .layers = {"num_hidden_layers", 44},
    .query_heads = {"num_attention_heads", 64},
    .mlp_width = {"intermediate_size", 24576},
    .norm_epsilon = {"layer_norm_eps", 1e-5},
    .tied = {"tie_word_embeddings", false},
    .qkv_bias = {"attention_bias", true},
    .output_bias = {"attention_bias", true},
    .mlp_bias = {NULL, true},
    .embedding_dropout = {"hidden_dropout", 0},
    .attention_dropout = {"attention_dropout", 0},
    .residual_dropout = {"hidden_dropout", 0},
    .parallel = {"use_parallel_residual", true},
    .activation = {"hidden_act", "gelu"},
    .rope = {.theta = {"rotary_emb_base", 10000}, .share = {"rotary_pct", 0.25}},
};
