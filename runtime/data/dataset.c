#include "runtime/data/dataset.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/common/base/utf8.h"
#include "runtime/data/cache.h"
#include "runtime/data/pipeline.h"
#include "runtime/data/sources/formats.h"

typedef struct {
    const char *name;
    int descriptor;
    struct stat status; // when it was opened
} Input;

static bool input_open(Input *input, const char *path, Error *error) {
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    input->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (input->descriptor < 0 || fstat(input->descriptor, &input->status) != 0)
        return fail_errno(error, ERROR_BAD_DATASET, "cannot open %s", input->name);
    if (S_ISDIR(input->status.st_mode))
        return fail(error, ERROR_BAD_DATASET, "%s is a folder; name one file, or join its files into one", input->name);
    return S_ISREG(input->status.st_mode) || fail(error, ERROR_BAD_DATASET, "%s is not a regular file", input->name);
}

static bool refuse_changed(const Input *input, Error *error) {
    return fail(error, ERROR_BAD_DATASET,
                "%s changed while it was being read; submit the job again once it is complete", input->name);
}

static bool input_unchanged(const Input *input, Error *error) {
    struct stat now;
    const struct stat *then = &input->status;
    if (fstat(input->descriptor, &now) != 0)
        return fail_errno(error, ERROR_IO, "cannot read %s", input->name);
    return (now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
            now.st_mtim.tv_nsec == then->st_mtim.tv_nsec) ||
           refuse_changed(input, error);
}

// Goes by the descriptor, since the path may name another file by now.
static bool input_digest(const Input *input, Digest *digest, Error *error) {
    Hasher hasher;
    hasher_start(&hasher);
    char piece[1 << 16];
    for (off_t offset = 0; offset < input->status.st_size;) {
        ssize_t size = pread(input->descriptor, piece, sizeof piece, offset);
        if (size <= 0)
            return size == 0 ? refuse_changed(input, error)
                             : fail_errno(error, ERROR_IO, "cannot read %s", input->name);
        hasher_add(&hasher, piece, (size_t)size);
        offset += size;
    }
    *digest = hasher_digest(&hasher);
    return true;
}

static bool check_some_used(const DatasetRequest *request, const DatasetReport *report, int64_t skipped, Error *error) {
    const char *name = request->display_name;
    if (report->rows.used)
        return true;
    if (report->rows.without_targets)
        return fail(error, ERROR_BAD_DATASET,
                    "%s has nothing to learn from: none of its %lld row(s) has a token to predict%s", name,
                    (long long)report->rows.without_targets, report->rows.truncated ? " within `max_length`" : "");
    if (skipped)
        return fail(error, ERROR_BAD_DATASET, "%s has no rows left once `skip` has passed over %lld", name,
                    (long long)skipped);
    return fail(error, ERROR_BAD_DATASET, "%s has no rows%s", name, report->rows.blank ? " that are not blank" : "");
}

static bool tokenize(const DatasetRequest *request, const Input *input, DatasetReport *report, Error *error) {
    DatasetFile file = {
        .name = input->name, .descriptor = input->descriptor, .bytes = input->status.st_size, .spec = request->spec};
    RowRange range = {.source = format_open(&file, error), .spec = request->spec};
    Examples *examples = range.source ? examples_create(request, error) : NULL;
    bool read = examples && pipeline_run(request, &range, examples, report, error);
    // An edit is the likelier cause of whatever else went wrong.
    bool done = input_unchanged(input, error) && read && check_some_used(request, report, range.skipped, error) &&
                examples_finish(examples, &report->rows.held_out, error);
    report->rows.used -= report->rows.held_out;
    if (report->rows.plain_alpaca_rows)
        add_notice(&file.notices,
                   "With no chat template, its Alpaca rows were put under \"### Instruction:\" and \"### Response:\".");
    snprintf(report->notice, sizeof report->notice, "%s", buffer_text(&file.notices));
    snprintf(report->warning, sizeof report->warning, "%s", buffer_text(&file.warning));
    examples_free(examples);
    if (range.source)
        range.source->close(range.source);
    buffer_free(&file.notices);
    buffer_free(&file.warning);
    return done;
}

static bool tokenize_through_cache(const DatasetRequest *request, const Input *input, DatasetReport *report,
                                   Error *error) {
    Digest before, after;
    if (!input_digest(input, &before, error))
        return false;
    Digest key = cache_key(request, before);
    if (cache_fetch(request, key, report)) {
        report->from_cache = true;
        return true;
    }
    // File times are too coarse to rule an edit out, and a wrong entry would outlive this job.
    if (!tokenize(request, input, report, error) || !input_digest(input, &after, error))
        return false;
    if (strcmp(before.hex, after.hex) != 0)
        return refuse_changed(input, error);
    cache_store(request, key, report);
    return true;
}

// The cache keeps notices without the name, which the next job may not share.
static void name_notice(const char *name, char notice[NOTICE_BYTES]) {
    char named[NOTICE_BYTES];
    if (!notice[0] || snprintf(named, sizeof named, "%.120s: %s", name, notice) < 0)
        return;
    utf8_repair(named, strlen(named));
    memcpy(notice, named, sizeof named);
}

bool dataset_tokenize(const DatasetRequest *request, DatasetReport *report, Error *error) {
    memset(report, 0, sizeof *report);
    Input input = {.name = request->display_name};
    bool done = input_open(&input, request->path, error) &&
                (request->cache_folder ? tokenize_through_cache : tokenize)(request, &input, report, error);
    if (input.descriptor >= 0)
        close(input.descriptor);
    name_notice(request->display_name, report->notice);
    name_notice(request->display_name, report->warning);
    if (!done && error->code == ERROR_BAD_DATASET && request->param)
        snprintf(error->param, sizeof error->param, "%s", request->param);
    return done;
}
