// One row as token ids and labels.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const int32_t *ids;
    const int32_t *labels; // unshifted; NULL where they equal the ids
    size_t length;         // cut at `max_length`, unless rows are joined
    size_t answer_end;     // just past the last token of an answer, before any cut; 0 in a row that has none
    size_t second;         // as in a TokenExample
    const char *label;     // for classification
    bool blank, chat, truncated;
    bool equal_answers, empty_answer, empty_prompt; // of a pair
    bool split_answer, null_arguments;              // in a conversation
    bool plain_alpaca;                              // an Alpaca row that no chat template was there for
    bool bare_prompt;                               // a string that a chat template was there for, and did not wrap
} EncodedRow;
