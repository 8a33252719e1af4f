// Parses tokenizer.json. The vocabulary and the merges go straight into the model's tables: as a cJSON tree they would
// take ten times the file's size, and a token could not hold a NUL.
#pragma once

#include "runtime/text/tokenizer/bpe.h"

// Fills in the vocabulary and merges of `bpe` and returns the document, in which those two are raw text.
cJSON *bpe_file_parse(const char *text, size_t length, Bpe *bpe, Error *error);
