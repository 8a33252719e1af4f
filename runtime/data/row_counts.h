// What became of a dataset's rows. Plain data, since the cache stores it.
#pragma once

#include <stdint.h>

#include "runtime/common/base/buffer.h"

// Start from {0}.
typedef struct {
    // read = used + held_out + blank + without_targets
    int64_t read, used, held_out, blank, without_targets, truncated;
    int64_t answers_cut; // rows whose answer truncation shortened or removed
    int64_t chat_rows;
    int64_t plain_alpaca_rows; // Alpaca rows that no chat template was there for
} RowCounts;

// `more` are rows that come after those of `total`.
void row_counts_add(RowCounts *total, const RowCounts *more);
// Appends each thing to warn of, with a NUL after it. The caller says which dataset they are about.
void row_counts_warnings(const RowCounts *counts, int max_length, Buffer *warnings);
