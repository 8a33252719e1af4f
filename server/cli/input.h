// Small files that the user names. Pipes work too, and "-" is standard input.
#pragma once

#include "runtime/common/base/json.h"

// An object of JSON or YAML, in any encoding. A guess at that is reported on standard error.
cJSON *input_read_spec(const char *path, Error *error);
// The file's one word, which lasts as long as the program.
bool input_read_token(const char *path, const char **token, Error *error);
// Standard input as UTF-8, from any encoding, less the line ends at its end.
bool input_read_piped(Buffer *text, Error *error);

// For a word of the command line that is to be sent, where a byte that is not would silently become U+FFFD.
bool input_is_utf8(const char *word);
