#include "runtime/data/dataset.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/utf8.h"
#include "runtime/data/cache.h"
#include "runtime/data/pipeline.h"

static bool check_some_used(const DatasetRequest *request, const RowCounts *rows, int64_t skipped, Error *error) {
    const char *name = request->display_name;
    if (rows->used)
        return true;
    if (rows->without_targets && request->task == TASK_DPO)
        return fail(error, ERROR_BAD_DATASET,
                    "%s has nothing to learn from: in none of its %lld pair(s) do both answers have a token%s", name,
                    (long long)rows->without_targets, rows->truncated ? " within `max_length`" : "");
    if (rows->without_targets)
        return fail(error, ERROR_BAD_DATASET,
                    "%s has nothing to learn from: none of its %lld row(s) has a token to predict%s", name,
                    (long long)rows->without_targets, rows->truncated ? " within `max_length`" : "");
    if (rows->labels_without_text)
        return fail(error, ERROR_BAD_DATASET, "%s has labels, but none of its rows has a text", name);
    if (skipped)
        return fail(error, ERROR_BAD_DATASET, "%s has no rows left once `skip` has passed over %lld", name,
                    (long long)skipped);
    return fail(error, ERROR_BAD_DATASET, "%s has no rows%s", name, rows->blank ? " that are not blank" : "");
}

// File times are too coarse to rule an edit out, and a wrong entry would outlive this job, so the key's digests are
// checked as well.
static bool tokenize(const DatasetRequest *request, const CacheKey *key, DatasetReading *reading, Error *error) {
    RowRange range = {.files = request->files,
                      .spec = request->spec,
                      .naming = dataset_naming(request),
                      .digests = key->files,
                      .reading = reading};
    RowCounts *rows = &reading->rows;
    Examples *examples = row_range_file(&range, error) ? examples_create(request, error) : NULL;
    bool done = examples && pipeline_run(request, &range, examples, rows, error) &&
                row_counts_check_columns(rows, range.naming, request->display_name, error) &&
                check_some_used(request, rows, range.skipped, error) &&
                examples_finish(examples, &rows->held_out, error);
    rows->used -= rows->held_out;
    examples_free(examples);
    if (done)
        cache_store(request, key, reading);
    else
        row_range_abandon(&range, error);
    return done;
}

// Frees `text`.
static bool keep_text(Buffer *text, char kept[NOTICE_BYTES], Error *error) {
    bool complete = !text->failed;
    snprintf(kept, NOTICE_BYTES, "%s", buffer_text(text));
    utf8_repair(kept, strlen(kept));
    buffer_free(text);
    return complete || fail_memory(error);
}

static bool describe(const DatasetRequest *request, const DatasetReading *reading, DatasetReport *report,
                     Error *error) {
    report->rows = reading->rows;
    report->files = reading->files;
    Buffer text = {0};
    remarks_print(&reading->notices, request->files, &text);
    if (reading->rows.plain_alpaca_rows)
        add_notice(&text,
                   "%.120s: With no chat template, its Alpaca rows were put under \"### Instruction:\" and "
                   "\"### Response:\".",
                   request->display_name);
    if (!keep_text(&text, report->notice, error))
        return false;
    remarks_print(&reading->warnings, request->files, &text);
    return keep_text(&text, report->warning, error);
}

bool dataset_tokenize(const DatasetRequest *request, DatasetReport *report, Error *error) {
    *report = (DatasetReport){0};
    DatasetReading reading = {0};
    CacheKey key;
    bool done =
        cache_key(request, &key, error) &&
        ((report->from_cache = cache_fetch(request, &key, &reading)) || tokenize(request, &key, &reading, error)) &&
        describe(request, &reading, report, error);
    free(key.files);
    if (!done && error->code == ERROR_BAD_DATASET && request->param)
        snprintf(error->param, sizeof error->param, "%s", request->param);
    return done;
}
