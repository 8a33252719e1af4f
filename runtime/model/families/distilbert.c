#include "runtime/model/families/bert.h"

static const BlockPlan DISTILBERT_BLOCK = {
    .sublayers = {{SUBLAYER_ATTENTION, .norm = "sa_layer_norm",
                   .input = {"attention.q_lin", "attention.k_lin", "attention.v_lin"}, .output = {"attention.out_lin"},
                   .is_undropped = true},
                  {SUBLAYER_MLP, .norm = "output_layer_norm", .input = {"ffn.lin1"}, .output = {"ffn.lin2"}}},
};

static const Anatomy DISTILBERT_ANATOMY = {
    BERT_OUTLINE,
    .prefix = "distilbert.",
    .layers = "transformer.layer",
    .block = &DISTILBERT_BLOCK,
    .classifier = {.dense = "pre_classifier", .activation = ACTIVATION_RELU, .output = "classifier"},
    .lora_targets = {"q_lin", "v_lin"},
};

const Family DISTILBERT = {
    .type = "distilbert",
    .classifier = "DistilBertForSequenceClassification",
    .anatomy = &DISTILBERT_ANATOMY,
    .discarded = {"vocab_*"},
    .vocabulary = {"vocab_size", 30522},
    .context = {"max_position_embeddings", 512},
    .width = {"dim", 768},
    .layers = {"n_layers", 6},
    .query_heads = {"n_heads", 12},
    .mlp_width = {"hidden_dim", 3072},
    .norm_epsilon = {NULL, 1e-12},
    .tied = {"tie_word_embeddings", true},
    .qkv_bias = {NULL, true},
    .output_bias = {NULL, true},
    .mlp_bias = {NULL, true},
    .embedding_dropout = {"dropout", 0.1},
    .attention_dropout = {"attention_dropout", 0.1},
    .residual_dropout = {"dropout", 0.1},
    .head_dropout = {"seq_classif_dropout", 0.2},
    .padding = {"pad_token_id", 0},
    .activation = {"activation", "gelu"},
    .sinusoids = {"sinusoidal_pos_embds", false},
    .aliases = {{"dim", "hidden_size"}, {"n_layers", "num_hidden_layers"}, {"n_heads", "num_attention_heads"}},
};
