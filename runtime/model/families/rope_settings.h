// How a config spells its rotary positions. Transformers 4 has `rope_theta` and the like among the other settings, and
// any scaling in `rope_scaling`. Transformers 5 reads those too, but writes all of it into `rope_parameters`.
#pragma once

#include "runtime/model/families/config_reader.h"

#define ROPE_TYPE "rope_type"
#define ROPE_THETA "rope_theta"
#define ROPE_SHARE "partial_rotary_factor"
#define ROPE_ORIGINAL_CONTEXT "original_max_position_embeddings"

// A new object with all that holds for a type of layer, as Transformers 5 would write it. NULL if memory runs out.
cJSON *rope_settings_resolve(ConfigReader *reader, LayerType type);

// These take the text model's settings, and return false if memory runs out.
// Whether an override of this key is one for `rope_settings_override`.
bool rope_settings_include(const Family *family, const char *key);
// A new scaling keeps the theta, the share and a multimodal model's axes, unless it has its own.
bool rope_settings_override(cJSON *settings, const Family *family, const char *key, const cJSON *value);
// Writes both spellings in full, for readers that know only one.
bool rope_settings_complete(cJSON *settings, const Family *family);
