// A spec that is written in YAML.
#pragma once

#include "runtime/common/base/json.h"

// The object that its JSON would be. The text is UTF-8, with a terminator.
cJSON *yaml_spec_parse(const char *text, size_t size, Error *error);
