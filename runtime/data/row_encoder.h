// What the files that encode each shape of row share.
#pragma once

#include "runtime/data/conversation.h"
#include "runtime/data/dataset_request.h"
#include "runtime/data/encoded_row.h"
#include "runtime/data/sources/row_fields.h"

enum { LONG_ROW_TOKENS = 1 << 18 }; // beyond which each stage frees its memory, to make room for the next

typedef enum { PAIR_CHOSEN, PAIR_REJECTED, PAIR_PROMPT, PAIR_PARTS } PairPart;

typedef struct RowEncoder {
    const DatasetRequest *request;
    int32_t eos;
    size_t most_tokens; // that are kept of a row

    const RowValue *values; // of the row at hand
    RowFieldSet read;       // those that have been asked for

    Encoder *encoder; // made on first use
    Tokens tokens;
    Conversation conversation;
    Buffer text, trained;         // `trained` has a byte a token
    Buffer ids, labels;           // of int32_t
    Buffer sequences[PAIR_PARTS]; // of int32_t: the prompt with each answer, and alone, cut at `max_length`
    Buffer unrendered;            // the names of what the chat template left out, each with a NUL
    Label label;
} RowEncoder;

// row_values.c. To get a value is to read it: a field that nothing gets is warned of.

// Null, blank, or an empty list.
bool row_is_empty(const RowEncoder *encoder, RowField field);
// NULL after an error. A missing value is an empty string, unless it is `required`.
const RowValue *row_get_string(RowEncoder *encoder, RowField field, bool required, Error *error);
// A list or an object, or the JSON text of one, as tables and some exports have it. Null or blank gives a missing one.
bool row_get_json(RowEncoder *encoder, RowField field, JsonKind kind, JsonView *json, Error *error);
// Whether it is a message or a list, or text that is written as a list of messages.
bool row_holds_messages(const RowValue *value);

// row_tokens.c

// For a tokenizer or template that the model lacks. Returns false.
bool row_needs(const char *what, const Error *why, Error *error);
// Readies `encoder`, and empties `tokens` and `trained`.
bool row_start_tokens(RowEncoder *encoder, Error *error);
bool row_lacks_final_eos(const RowEncoder *encoder);
// Makes `tokens` the row's ids.
bool row_take_tokens(RowEncoder *encoder, bool with_eos, EncodedRow *row, Error *error);
// Makes `tokens` one of `sequences`.
bool row_keep_sequence(RowEncoder *encoder, PairPart part, bool with_eos, EncodedRow *row, Error *error);
// Makes the pair of all three. The row gets no length unless both answers have a target.
bool row_join_sequences(RowEncoder *encoder, EncodedRow *row, Error *error);
// Labels the row's ids by their place in `trained`, which is not cut.
bool row_label_answers(RowEncoder *encoder, EncodedRow *row, Error *error);

// row_ids.c, row_text.c and row_chat.c. The last two each have a way with prompts and with Alpaca rows.

typedef bool RowRule(RowEncoder *encoder, EncodedRow *row, Error *error);

RowRule row_encode_ids, row_encode_pair_ids, row_encode_labelled_ids;
RowRule row_encode_text, row_encode_text_prompt, row_encode_text_alpaca, row_encode_labelled_text;
RowRule row_encode_messages, row_encode_chat_prompt, row_encode_chat_alpaca;

// Whether the prompt or its completion is given as messages.
bool row_prompt_is_chat(const RowEncoder *encoder);
// Appends an Alpaca row's prompt to `text`, for a model with no chat template.
bool row_write_alpaca_prompt(RowEncoder *encoder, EncodedRow *row, Error *error);
// Whether `text` is a prompt that a chat template is there for, and has not wrapped.
bool row_prompt_is_bare(const RowEncoder *encoder);
bool row_alpaca_is_chat(const RowEncoder *encoder);

// The steps of a conversation. The last one leaves its ids in `tokens`; `trained` is as for conversation_encode.
bool row_start_conversation(RowEncoder *encoder, Error *error);
// The field is messages, or a string for one.
bool row_add_turns(RowEncoder *encoder, RowField field, bool is_answer, Error *error);
bool row_add_alpaca_prompt(RowEncoder *encoder, Error *error);
bool row_encode_conversation(RowEncoder *encoder, Buffer *trained, EncodedRow *row, Error *error);

// row_pair.c, row_pair_text.c and row_pair_chat.c. `prompt` is the field that holds a pair's prompt, or ROW_CHOSEN
// where that is the beginning which the two answers share.

RowRule row_encode_pair;
bool row_encode_text_pair(RowEncoder *encoder, RowField prompt, EncodedRow *row, Error *error);
bool row_encode_chat_pair(RowEncoder *encoder, RowField prompt, EncodedRow *row, Error *error);
RowField row_pair_prompt(const RowEncoder *encoder);
bool row_answers_are_messages(const RowEncoder *encoder);
// Whether they are messages that start before the answer, with the prompt.
bool row_answers_are_conversations(const RowEncoder *encoder);

static inline RowField row_answer_field(PairPart part) {
    return part == PAIR_CHOSEN ? ROW_CHOSEN : ROW_REJECTED;
}

// row_label.c

// Follows the rule that gives the row its tokens. A row that has none is blank, and needs no label.
RowRule row_take_label;

// row_unread.c

// Fails if leaving out a field that no shape has would teach the wrong thing.
bool row_check_omissions(RowEncoder *encoder, const RowFields *fields, Error *error);
// After encoding, adds the names of what was passed over.
void row_note_unread(const RowEncoder *encoder, const RowFields *fields, const EncodedRow *row, RowCounts *counts);
