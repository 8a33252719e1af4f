#pragma once

#include "runtime/model/families/config.h"

// Adds what an exported config.json needs for Transformers 4 and 5 to build the same model from fp32 weights.
bool model_config_complete(cJSON *json, const ModelConfig *config, Error *error);
