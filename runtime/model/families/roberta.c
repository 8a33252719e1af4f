#include "runtime/model/families/bert.h"

static const Anatomy ROBERTA_ANATOMY = {
    BERT_OUTLINE,
    .prefix = "roberta.",
    .type_embedding = "embeddings.token_type_embeddings",
    .layers = "encoder.layer",
    .block = &BERT_BLOCK,
    .counts_from_padding = true,
    .classifier = {.dense = "classifier.dense",
                   .activation = ACTIVATION_TANH,
                   .output = "classifier.out_proj",
                   .drops_input = true},
    .lora_targets = {"query", "value"},
};

const Family ROBERTA = {
    .type = "roberta",
    .classifier = "RobertaForSequenceClassification",
    .anatomy = &ROBERTA_ANATOMY,
    .discarded = {"lm_head.*", "*pooler.*"},
    BERT_SETTINGS,
    .vocabulary = {"vocab_size", 50265},
    .padding = {"pad_token_id", 1},
};
