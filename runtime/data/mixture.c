#include "runtime/data/mixture.h"

#include <stdlib.h>

#include "runtime/common/base/pulse.h"

static bool add_examples(TokenWriter *mixture, const TokenFile *part, int64_t repeat, Error *error) {
    TokenTotals totals = token_file_totals(part);
    int32_t *ids = malloc(2 * (size_t)totals.longest * sizeof *ids);
    if (!ids)
        return fail_memory(error);
    int32_t *labels = ids + totals.longest;
    bool added = true;
    for (int64_t done = 0; added && done < repeat * totals.examples; done++) {
        if (done % 4096 == 0)
            pulse_set_progress(done, repeat * totals.examples, "examples");
        int64_t example = done % totals.examples;
        token_file_read(part, example, ids, labels);
        added = token_writer_add(mixture, ids, labels, token_file_length(part, example), error);
    }
    free(ids);
    return added;
}

bool mixture_add(TokenWriter *mixture, const char *path, int64_t repeat, Error *error) {
    TokenFile *part = token_file_open(path, error);
    bool added = part && add_examples(mixture, part, repeat, error);
    token_file_close(part);
    return added;
}
