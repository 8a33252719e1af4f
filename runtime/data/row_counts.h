// What became of a dataset's rows. Plain data, since the cache stores it.
#pragma once

#include <stdint.h>

#include "runtime/data/sources/name_list.h"
#include "runtime/data/sources/row_names.h"

// Start from {0}.
typedef struct {
    // read = used + held_out + blank + without_targets
    int64_t read, used, held_out, blank, without_targets, truncated;
    int64_t answers_cut;                                 // rows whose answer truncation shortened or removed
    int64_t chat_rows, split_answers, null_arguments;    // the last two count the conversations that have any
    int64_t plain_alpaca_rows;                           // Alpaca rows that no chat template was there for
    int64_t bare_prompts;                                // strings that a chat template was there for, and did not wrap
    char wrapping_columns[512];                          // the option that would wrap the first of those
    int64_t equal_answers, empty_answers, empty_prompts; // of the pairs that are used
    int64_t labels_without_text;                         // of the blank rows
    RowFieldSet fields_found;                            // in any row
    RowFieldSet fields_unread;                           // of those, the ones that had a value and were passed over
    NameList unread;                                     // the columns and keys that had a value, and were passed over
    NameList unrendered;                                 // what conversations had, and the chat template left out
} RowCounts;

// `more` are rows that come after those of `total`.
void row_counts_add(RowCounts *total, const RowCounts *more);
// After the last row. A row may lack an optional key that `columns` names, but if all do it is misspelt.
bool row_counts_check_columns(const RowCounts *counts, RowNaming naming, const char *name, Error *error);
// Appends each thing to warn of, with a NUL after it. The caller says which dataset they are about.
void row_counts_warnings(const RowCounts *counts, TaskKind task, int max_length, Buffer *warnings);
