// The rules that turn one row into token ids and labels.
#pragma once

#include "runtime/data/dataset_request.h"
#include "runtime/data/sources/row_fields.h"

typedef struct {
    const int32_t *ids;
    const int32_t *labels; // unshifted; NULL where they equal the ids
    size_t length;         // cut at `max_length`, unless rows are joined
    size_t answer_end;     // just past the last token of an answer, before any cut; 0 in a row that has none
    bool blank, chat, truncated;
    bool plain_alpaca; // an Alpaca row that no chat template was there for
} EncodedRow;

// One thread's scratch memory.
typedef struct RowEncoder RowEncoder;

RowEncoder *row_encoder_create(const DatasetRequest *request, Error *error);
void row_encoder_free(RowEncoder *encoder);
// Gives back the memory that long rows took.
void row_encoder_trim(RowEncoder *encoder);
// Counts the row in `counts`, but not as `read`. One that is left out has no length. It lasts until the next call.
// Errors name no place.
bool row_encode(RowEncoder *encoder, const RowFields *fields, EncodedRow *row, RowCounts *counts, Error *error);
