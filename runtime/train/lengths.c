#include "runtime/train/lengths.h"

#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"

bool lengths_count(const TokenFile *file, Lengths *lengths, Error *error) {
    TokenTotals totals = file ? token_file_totals(file) : (TokenTotals){0};
    *lengths = (Lengths){calloc((size_t)totals.longest + 1, sizeof(int64_t)), totals.longest};
    if (!lengths->count_of)
        return fail_memory(error);
    for (int64_t example = 0; example < totals.examples; example++) {
        int length = token_file_length(file, example);
        if (length < 1 || length > totals.longest)
            return fail(error, ERROR_INPUTS_CHANGED, "the job's token file is damaged at example %lld",
                        (long long)example);
        lengths->count_of[length]++;
        if (example % 65536 == 0)
            pulse_advance();
    }
    return true;
}

void lengths_free(Lengths *lengths) {
    free(lengths->count_of);
    lengths->count_of = NULL;
}

int64_t lengths_most_tokens(const Lengths *lengths, int64_t examples) {
    int64_t tokens = 0;
    for (int length = lengths->longest; length > 0; length--) {
        int64_t taken = min_i64(examples, lengths->count_of[length]);
        tokens += taken * length;
        examples -= taken;
    }
    return tokens;
}

int64_t lengths_most_examples(const Lengths *lengths, int64_t tokens, int64_t limit) {
    int64_t examples = 0;
    for (int length = 1; length <= lengths->longest; length++) {
        int64_t taken = min_i64(tokens / length, lengths->count_of[length]);
        tokens -= taken * length;
        examples += taken;
    }
    return min_i64(examples, limit);
}
