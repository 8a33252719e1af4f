// A spec that is written in YAML.
#pragma once

#include "runtime/common/base/json.h"

// The object that its JSON would be. The text is UTF-8, with a terminator.
cJSON *yaml_spec_parse(const char *text, size_t size, Error *error);
// An array of the values in "1e-4, 1e-3" or "[a, b], [a]", each as a spec would have it at the dotted `path`. A scalar
// other than null keeps its text in `valuestring`.
cJSON *yaml_spec_parse_values(const char *path, const char *text, Error *error);
