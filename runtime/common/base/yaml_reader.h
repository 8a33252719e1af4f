// YAML as JSON values, on libyaml.
#pragma once

#include "runtime/common/base/json.h"

typedef struct {
    ErrorCode code;
    // Aliases count at their full size, so a small text cannot unfold into a huge one.
    size_t max_values, max_bytes;
    int max_depth;
    // A strict reading refuses repeated keys, keys that are not text, unknown tags and a second document. It takes
    // merge keys, and leaves the type of a plain scalar to the caller: that is a cJSON_Raw, whose `valueint` is its
    // line. Otherwise all scalars but null are strings, the last of a repeated key counts, and only one document is
    // read.
    bool strict;
} YamlOptions;

// Gives NULL for a text with no document. Errors begin with the line.
bool yaml_read(const char *text, size_t size, const YamlOptions *options, cJSON **value, Error *error);
