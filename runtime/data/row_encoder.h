// What the files that encode each shape of row share.
#pragma once

#include "runtime/data/conversation.h"
#include "runtime/data/dataset_request.h"
#include "runtime/data/encoded_row.h"
#include "runtime/data/sources/row_fields.h"

enum { LONG_ROW_TOKENS = 1 << 18 }; // beyond which each stage frees its memory, to make room for the next

typedef struct RowEncoder {
    const DatasetRequest *request;
    int32_t eos;
    size_t most_tokens; // that are kept of a row

    const RowValue *values; // of the row at hand
    RowFieldSet read;       // those that have been asked for

    Encoder *encoder; // made on first use
    Tokens tokens;
    Conversation conversation;
    Buffer text, trained; // `trained` has a byte a token
    Buffer ids, labels;   // of int32_t
} RowEncoder;

// row_values.c. To get a value is to read it: a field that nothing gets is warned of.

// Null, blank, or an empty list.
bool row_is_empty(const RowEncoder *encoder, RowField field);
// NULL after an error. A missing value is an empty string, unless it is `required`.
const RowValue *row_get_string(RowEncoder *encoder, RowField field, bool required, Error *error);
// A list or an object, or the JSON text of one, as tables and some exports have it. Null or blank gives a missing one.
bool row_get_json(RowEncoder *encoder, RowField field, JsonKind kind, JsonView *json, Error *error);

// row_tokens.c

// For a tokenizer or template that the model lacks. Returns false.
bool row_needs(const char *what, const Error *why, Error *error);
// Readies `encoder`, and empties `tokens` and `trained`.
bool row_start_tokens(RowEncoder *encoder, Error *error);
bool row_lacks_final_eos(const RowEncoder *encoder);
// Makes `tokens` the row's ids.
bool row_take_tokens(RowEncoder *encoder, bool with_eos, EncodedRow *row, Error *error);
// Labels the row's ids by their place in `trained`, which is not cut.
bool row_label_answers(RowEncoder *encoder, EncodedRow *row, Error *error);

// row_ids.c, row_text.c and row_chat.c. The last two each have a way with prompts and with Alpaca rows.

typedef bool RowRule(RowEncoder *encoder, EncodedRow *row, Error *error);

RowRule row_encode_ids;
RowRule row_encode_text, row_encode_text_prompt, row_encode_text_alpaca;
RowRule row_encode_messages, row_encode_chat_prompt, row_encode_chat_alpaca;

// Whether the prompt or its completion is given as messages.
bool row_prompt_is_chat(const RowEncoder *encoder);

// row_unread.c

// Fails if leaving out a field that no shape has would teach the wrong thing.
bool row_check_omissions(RowEncoder *encoder, const RowFields *fields, Error *error);
// After encoding, adds the names of what was passed over.
void row_note_unread(const RowEncoder *encoder, const RowFields *fields, const EncodedRow *row, RowCounts *counts);
