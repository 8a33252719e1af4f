// Which modules LoRA adapts and which it trains whole, by PEFT's rules for names.
#pragma once

#include "runtime/common/spec/lora_spec.h"
#include "runtime/model/weights/layout.h"

typedef struct LoraSelection LoraSelection;

LoraSelection *lora_selection_create(const LoraSpec *lora, const ModelConfig *config, Error *error);
void lora_selection_free(LoraSelection *selection);

// These take a module's full name, and note which entries of the settings matched.
bool lora_selection_adapts(LoraSelection *selection, const char *module);
bool lora_selection_saves(LoraSelection *selection, const char *module);
// Once every module has been offered: refuses an entry that matched none, or that asks for what is not implemented.
bool lora_selection_check(LoraSelection *selection, bool classifies, Error *error);

// Whether `name` is the end of a module's full name. With `whole_parts`, it must start at a dot.
bool lora_name_matches(const char *name, const char *module, bool whole_parts);
// Whether the module is, or lies in, one of those that PEFT trains whole in every classifier.
bool lora_is_classifier_module(const char *module);
// The same, or the dense layer of this model's classifier.
bool lora_is_head_module(const ModelConfig *config, const char *module);
// `target_modules` as PEFT's adapter_config.json takes it, with the default and "all-linear" spelled out.
cJSON *lora_target_modules(const LoraSpec *lora, const Layout *layout);
// Likewise `modules_to_save`, which must be set. In a multimodal model it names no module of another tower. Nor does it
// name a classifier's head: PEFT adds that itself, and Transformers 5.17 loads only tensors of modules that are not
// named.
cJSON *lora_saved_modules(const LoraSpec *lora, const Layout *layout);

// The modules with a row for each token: the embedding, a language model's head, and any table of per-layer inputs.
// NULL ends them.
typedef struct {
    const char *modules[4];
} TokenTables;

TokenTables lora_token_tables(const ModelConfig *config, bool classifies);
// Adds the module to `modules_to_save`, if that lacks it.
bool lora_save_module(LoraSpec *lora, const char *module, Error *error);
// Likewise each of the token tables, as added tokens call for.
bool lora_save_token_tables(LoraSpec *lora, const ModelConfig *config, bool classifies, Error *error);
