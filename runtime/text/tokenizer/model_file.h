// Parses tokenizer.json. The vocabulary and the merges go straight into the model's tables: as a cJSON tree they would
// take ten times the file's size, and a token could not hold a NUL.
#pragma once

#include "runtime/text/tokenizer/model.h"

// Fills in the model's kind, vocabulary and merges, and returns the document, in which those tables are raw text.
cJSON *model_file_parse(const char *text, size_t length, WordModel *model, Error *error);
