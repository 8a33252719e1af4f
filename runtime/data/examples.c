#include "runtime/data/examples.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/files.h"
#include "runtime/common/base/random.h"
#include "runtime/data/token_writer.h"

typedef struct {
    TokenWriter *writer;
    int32_t *ids, *labels; // with `concatenate`, the example being filled; else NULL
    int filled, max_length;
} Output;

struct Examples {
    const DatasetRequest *request;
    Output train, held_out;
    // An exact share can be drawn only once the rows are counted, so until then they wait in a file.
    TokenWriter *waiting;
    Path waiting_path;
};

static bool output_start(Output *output, const DatasetRequest *request, const char *path, Error *error) {
    output->max_length = request->max_length;
    if (request->spec->concatenate) {
        if (!(output->ids = calloc(2 * (size_t)request->max_length, sizeof *output->ids)))
            return fail_memory(error);
        output->labels = output->ids + request->max_length;
    }
    return (output->writer = token_writer_create(path, request->vocabulary, error));
}

static bool output_piece(Output *output, Error *error) {
    TokenExample piece = {output->ids, output->labels, output->filled, .class_index = NO_CLASS};
    output->filled = 0;
    return count_targets(piece.labels, piece.length) == 0 || token_writer_add(output->writer, &piece, error);
}

static bool output_row(Output *output, const TokenExample *row, Error *error) {
    if (!output->ids)
        return token_writer_add(output->writer, row, error);
    const int32_t *ids = row->ids, *labels = row->labels ? row->labels : ids;
    for (int at = 0; at < row->length;) {
        int count = (int)min_i64(row->length - at, output->max_length - output->filled);
        memcpy(output->ids + output->filled, ids + at, (size_t)count * sizeof *ids);
        memcpy(output->labels + output->filled, labels + at, (size_t)count * sizeof *ids);
        at += count;
        output->filled += count;
        if (output->filled == output->max_length && !output_piece(output, error))
            return false;
    }
    return true;
}

static bool output_finish(Output *output, const char *name, const char *which, Error *error) {
    if (output->filled && !output_piece(output, error))
        return false;
    if (token_writer_totals(output->writer).examples == 0)
        return fail(error, ERROR_BAD_DATASET, "%s: the %s, joined, have no token to predict", name, which);
    return token_writer_finish(output->writer, error);
}

static bool start(Examples *examples, Error *error) {
    const DatasetRequest *request = examples->request;
    if (!output_start(&examples->train, request, request->output_path, error))
        return false;
    return request->held_out_share <= 0 ||
           (output_start(&examples->held_out, request, request->held_out_path, error) &&
            path_format(&examples->waiting_path, error, "%s.rows.tmp", request->output_path) &&
            (examples->waiting = token_writer_create(examples->waiting_path.text, request->vocabulary, error)));
}

Examples *examples_create(const DatasetRequest *request, Error *error) {
    Examples *examples = calloc(1, sizeof *examples);
    if (!examples) {
        fail_memory(error);
        return NULL;
    }
    examples->request = request;
    if (start(examples, error))
        return examples;
    examples_free(examples);
    return NULL;
}

void examples_free(Examples *examples) {
    if (!examples)
        return;
    token_writer_free(examples->train.writer);
    token_writer_free(examples->held_out.writer);
    token_writer_free(examples->waiting);
    free(examples->train.ids);
    free(examples->held_out.ids);
    free(examples);
}

bool examples_add_row(Examples *examples, const TokenExample *row, Error *error) {
    return examples->waiting ? token_writer_add(examples->waiting, row, error)
                             : output_row(&examples->train, row, error);
}

// Rounds up, but not for the error of binary fractions: 0.07 of 100 is 7.
static int64_t share_of(int64_t rows, double share) {
    return (int64_t)ceil(share * (double)rows * (1 - 1e-15));
}

typedef struct {
    Examples *examples;
    uint64_t key;
    int64_t rows, held_out;
} RowDealer;

static bool deal_row(void *context, int64_t index, const TokenExample *row, Error *error) {
    const RowDealer *dealer = context;
    bool is_held_out = random_permute(dealer->key, index, dealer->rows) < dealer->held_out;
    return output_row(is_held_out ? &dealer->examples->held_out : &dealer->examples->train, row, error);
}

static bool deal_rows(Examples *examples, const TokenFile *rows, int64_t held_out, Error *error) {
    RowDealer dealer = {examples, random_derive(0, RANDOM_SPLIT), token_file_totals(rows).examples, held_out};
    return token_file_visit(rows, 1, "rows", deal_row, &dealer, error);
}

static bool split(Examples *examples, int64_t *held_out, Error *error) {
    const DatasetRequest *request = examples->request;
    int64_t count = token_writer_totals(examples->waiting).examples;
    if ((*held_out = share_of(count, request->held_out_share)) >= count)
        return fail(error, ERROR_BAD_DATASET, "%s: a `split` of %g of its %lld usable row(s) leaves none to train on",
                    request->display_name, request->held_out_share, (long long)count);
    if (!token_writer_finish(examples->waiting, error))
        return false;
    TokenFile *rows = token_file_open(examples->waiting_path.text, error);
    unlink(examples->waiting_path.text);
    bool dealt = rows && deal_rows(examples, rows, *held_out, error);
    token_file_close(rows);
    return dealt && output_finish(&examples->held_out, request->display_name, "held-out rows", error);
}

bool examples_finish(Examples *examples, int64_t *held_out, Error *error) {
    *held_out = 0;
    return (!examples->waiting || split(examples, held_out, error)) &&
           output_finish(&examples->train, examples->request->display_name, "rows", error);
}
