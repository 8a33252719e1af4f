#include "runtime/data/row_counts.h"

void row_counts_add(RowCounts *total, const RowCounts *more) {
    total->read += more->read;
    total->used += more->used;
    total->held_out += more->held_out;
    total->blank += more->blank;
    total->without_targets += more->without_targets;
    total->truncated += more->truncated;
    total->answers_cut += more->answers_cut;
    total->chat_rows += more->chat_rows;
    total->plain_alpaca_rows += more->plain_alpaca_rows;
}

void row_counts_warnings(const RowCounts *counts, int max_length, Buffer *warnings) {
    if (counts->answers_cut)
        buffer_printf(warnings,
                      "truncation at max_length %d cut the answer short in %lld of %lld rows, so the model does not "
                      "see those answers end%c",
                      max_length, (long long)counts->answers_cut, (long long)counts->read, '\0');
}
