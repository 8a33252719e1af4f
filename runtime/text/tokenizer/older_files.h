// The files that came before tokenizer.json: vocab.txt, or vocab.json and merges.txt, and added_tokens.json.
#pragma once

#include "runtime/text/tokenizer/model.h"

// Writes a tokenizer.json that has only the model: how text is split is for the tokenizer's class to say.
// Errors are ERROR_BAD_MODEL.
bool older_files_convert(const char *folder, WordModelKind kind, Buffer *document, Error *error);
// Lists the tokens of added_tokens.json in `config`, which must have its roles by now.
bool older_files_list_added_tokens(const cJSON *added, cJSON *config, Error *error);
