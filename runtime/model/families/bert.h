// What BERT and RoBERTa have in common.
#pragma once

#include "runtime/model/families/family.h"

extern const BlockPlan BERT_BLOCK;

#define BERT_OUTLINE                                                                                                   \
    .embedding = "embeddings.word_embeddings", .position_embedding = "embeddings.position_embeddings",                 \
    .embedding_norm = "embeddings.LayerNorm", .norm = NORM_LAYER, .is_encoder = true

#define BERT_SETTINGS                                                                                                  \
    .context = {"max_position_embeddings", 512}, .width = {"hidden_size", 768}, .layers = {"num_hidden_layers", 12},   \
    .query_heads = {"num_attention_heads", 12}, .mlp_width = {"intermediate_size", 3072},                              \
    .norm_epsilon = {"layer_norm_eps", 1e-12}, .tied = {"tie_word_embeddings", true}, .qkv_bias = {NULL, true},        \
    .output_bias = {NULL, true}, .mlp_bias = {NULL, true}, .embedding_dropout = {"hidden_dropout_prob", 0.1},          \
    .attention_dropout = {"attention_probs_dropout_prob", 0.1}, .residual_dropout = {"hidden_dropout_prob", 0.1},      \
    .head_dropout = {"classifier_dropout", AS_RESIDUAL}, .token_types = {"type_vocab_size", 2},                        \
    .activation = {"hidden_act", "gelu"}
