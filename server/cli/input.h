// Small files that the user names. Pipes work too, and "-" is standard input.
#pragma once

#include "runtime/common/base/json.h"

// A JSON object in UTF-8, UTF-16, UTF-32 or Windows-1252.
cJSON *input_read_spec(const char *path, Error *error);
// The file's one word, which lasts as long as the program.
bool input_read_token(const char *path, const char **token, Error *error);
