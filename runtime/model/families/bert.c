#include "runtime/model/families/bert.h"

const BlockPlan BERT_BLOCK = {
    .sublayers = {{SUBLAYER_ATTENTION, .norm = "attention.output.LayerNorm",
                   .input = {"attention.self.query", "attention.self.key", "attention.self.value"},
                   .output = {"attention.output.dense"}},
                  {SUBLAYER_MLP, .norm = "output.LayerNorm", .input = {"intermediate.dense"},
                   .output = {"output.dense"}}},
};

static const Anatomy BERT_ANATOMY = {
    BERT_OUTLINE,
    .prefix = "bert.",
    .type_embedding = "embeddings.token_type_embeddings",
    .layers = "encoder.layer",
    .block = &BERT_BLOCK,
    .classifier = {.dense = "bert.pooler.dense", .activation = ACTIVATION_TANH, .output = "classifier"},
    .lora_targets = {"query", "value"},
};

const Family BERT = {
    .type = "bert",
    .classifier = "BertForSequenceClassification",
    .anatomy = &BERT_ANATOMY,
    .discarded = {"cls.*"},
    BERT_SETTINGS,
    .vocabulary = {"vocab_size", 30522},
    .padding = {"pad_token_id", 0},
};
