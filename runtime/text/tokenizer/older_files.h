// The tokenizer.json that Transformers would make of vocab.json and merges.txt.
#pragma once

#include "runtime/common/base/json.h"

// Those files do not say how text is split, so that goes by the class in `config`, or else by config.json beside them.
// `config` gains the class's default tokens, and those of added_tokens.json. Errors are ERROR_BAD_MODEL.
bool older_files_convert(const char *folder, cJSON *config, Buffer *document, Error *error);
