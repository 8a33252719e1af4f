// Rotary positions: from a config's settings to each pair's frequency.
#pragma once

#include "runtime/model/families/config_reader.h"
#include "runtime/model/families/model_config.h"

// YaRN may lengthen `context`.
RopeConfig rope_config_read(ConfigReader *reader, LayerType type, int head_size, int *context);

float rope_unscaled_frequency(const RopeConfig *rope, int pair);
// With a weight of 1, what YaRN has by default.
double rope_yarn_amplitude(double factor, double weight);
