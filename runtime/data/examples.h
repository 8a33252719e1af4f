// From tokenized rows to the examples in token files: the held-out split, and `concatenate`.
#pragma once

#include "runtime/data/dataset_request.h"
#include "runtime/data/token_file.h"

typedef struct Examples Examples;

Examples *examples_create(const DatasetRequest *request, Error *error);
// Leaves only finished files behind.
void examples_free(Examples *examples);

// Rows come in file order.
bool examples_add_row(Examples *examples, const TokenExample *row, Error *error);
// Writes the request's files, and says how many of the rows were held out. There must have been a row.
bool examples_finish(Examples *examples, int64_t *held_out, Error *error);
