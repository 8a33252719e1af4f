// Changes to a config.json. A multimodal one has the text model's settings in an object of their own, and repeats a few
// of them outside it.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/model/families/model_config.h"

// The outer value if there is one, else the text model's.
const cJSON *model_config_get(const cJSON *json, const char *key);
// Removes the member wherever the config has it, and returns what model_config_get gave. The caller owns that.
cJSON *model_config_take(cJSON *json, const char *key);
// The type that it says its weights are stored in.
DType model_config_dtype(const cJSON *json);
// Whether it has the member, even as null or in another spelling.
bool model_config_has(const cJSON *json, const char *key);
// Sets the member wherever the config has it, and a new one for the text model. Takes `value`, as json_set does.
bool model_config_set(cJSON *json, const char *key, cJSON *value);
// The same for a user's value, which no other spelling of the setting may then hide. `text_config` is merged.
bool model_config_override(cJSON *json, const char *key, const cJSON *value);
// Whether the trained model would compute something else without that override.
bool model_config_affects_inference(const cJSON *json, const ModelConfig *config, const char *key);
// Gives every table of tokens at least this many rows, and the main one exactly so many.
bool model_config_resize(cJSON *json, ModelConfig *config, int vocabulary);

// Adds what an exported config.json needs for Transformers 4 and 5 to build the same model from fp32 weights.
// A classifier's has its architecture already.
bool model_config_complete(cJSON *json, const ModelConfig *config, bool classifies, Error *error);
// Afterwards, for weights that are all rounded to a narrower type, those of other towers too.
bool model_config_round(cJSON *json, DType type);
