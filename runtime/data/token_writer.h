// Writes a token file in one pass and constant memory.
#pragma once

#include "runtime/data/token_file.h"

typedef struct TokenWriter TokenWriter;

// Nothing appears at `path` before token_writer_finish. Every id to come must be below `vocabulary`.
TokenWriter *token_writer_create(const char *path, int vocabulary, Error *error);
bool token_writer_add(TokenWriter *writer, const TokenExample *example, Error *error);
TokenTotals token_writer_totals(const TokenWriter *writer);
// Puts the file in place, durably.
bool token_writer_finish(TokenWriter *writer, Error *error);
// Removes the file if it was not finished.
void token_writer_free(TokenWriter *writer);

// Positions after the first whose label is not LABEL_IGNORED. NULL labels ignore nothing.
int count_targets(const int32_t *labels, int length);
