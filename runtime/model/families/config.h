// A Transformers config.json of version 4 or 5, read as its family says.
#pragma once

#include "runtime/common/base/json.h"
#include "runtime/model/families/model_config.h"

// A setting that is malformed or not implemented is ERROR_BAD_MODEL, by name.
bool model_config_parse(const cJSON *json, ModelConfig *config, Error *error);
// Whether the config is sound, and that member is none of its settings.
bool model_config_ignores(const cJSON *json, const char *key);
