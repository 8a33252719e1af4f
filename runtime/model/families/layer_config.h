#pragma once

#include "runtime/model/families/config_reader.h"
#include "runtime/model/families/model_config.h"

// Fills in the layers and their rotary positions, for a config that has its width and its context.
void layer_config_read(ConfigReader *reader, ModelConfig *config);
