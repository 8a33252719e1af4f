// Small files that the user names. Pipes work too, and "-" is standard input.
#pragma once

#include "runtime/common/base/json.h"

// An object of JSON or YAML, in any encoding. A guess at that is reported on standard error.
cJSON *input_read_spec(const char *path, Error *error);
// The file's one word, which lasts as long as the program.
bool input_read_token(const char *path, const char **token, Error *error);
