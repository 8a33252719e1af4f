// The rules that turn one row into token ids and labels.
#pragma once

#include "runtime/data/dataset_request.h"
#include "runtime/data/encoded_row.h"
#include "runtime/data/sources/row_fields.h"

// One thread's scratch memory.
typedef struct RowEncoder RowEncoder;

RowEncoder *row_encoder_create(const DatasetRequest *request, Error *error);
void row_encoder_free(RowEncoder *encoder);
// Gives back the memory that long rows took.
void row_encoder_trim(RowEncoder *encoder);
// Counts the row in `counts`, but not as `read`. One that is left out has no length. It lasts until the next call.
// Errors name no place.
bool row_encode(RowEncoder *encoder, const RowFields *fields, EncodedRow *row, RowCounts *counts, Error *error);
