// Threads take turns to read a batch, tokenize it side by side, and leave it in a ring. Whichever finds the oldest
// batch done writes it out. A full ring stops the reading, which bounds the memory.
#include "runtime/data/pipeline.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/data/row.h"

enum {
    BATCH_BYTES = 1 << 16,
    LARGE_BATCH_BYTES = 2 * BATCH_BYTES, // memory that grew for one of these is given back
    RING_BYTES = MAX_ROW_BYTES, // of text, so that all threads together need no more memory than the longest row
    BATCHES_PER_THREAD = 4,
};

// An encoded row in a batch. Its ids follow it, and then any labels.
typedef struct {
    int64_t line;
    int length, second;
    bool has_labels, has_class;
} KeptRow;

typedef struct {
    RowFile *file;            // that all its rows are from
    bool ends_file;           // and so frees it, since batches are written in order
    Buffer raw_rows, text;    // RawRow values, and their bytes end to end, each with a NUL
    Buffer rows, class_names; // KeptRow values; the labels of those that have a class, each with a NUL
    RowCounts counts;
    bool done, failed; // a fault comes after the batch's `rows`
    Error error;
} RowBatch;

typedef struct {
    const DatasetRequest *request;

    pthread_mutex_t reading; // guards `range`, and is taken before `lock`
    RowRange *range;

    pthread_mutex_t lock; // guards all below
    pthread_cond_t has_room;
    RowBatch *ring;
    size_t ring_size, ring_bytes;
    size_t started, written; // batches so far
    bool no_more, writing;

    // Only for the thread that has set `writing`.
    Examples *examples;
    RowCounts *counts;
    bool failed;
    Error *error;
} Pipeline;

// Returns whether more may follow.
static bool read_batch(RowRange *range, RowBatch *batch) {
    if (!(batch->file = row_range_file(range, &batch->error))) {
        batch->failed = true;
        return false;
    }
    while (batch->text.length + batch->raw_rows.length < BATCH_BYTES && batch->counts.blank < BATCH_BYTES) {
        RawRow row;
        batch->failed = !row_range_next(range, &row, &batch->error);
        if (batch->failed)
            return false;
        if (!row.bytes) {
            batch->ends_file = true;
            return !row_range_ended(range);
        }
        batch->counts.read++;
        if (row.blank) {
            batch->counts.blank++;
            continue;
        }
        buffer_append(&batch->text, row.bytes, row.length);
        buffer_append(&batch->text, "", 1);
        if (!batch->text.failed)
            buffer_append(&batch->raw_rows, &row, sizeof row);
        if (batch->text.failed || batch->raw_rows.failed) {
            batch->failed = true;
            return fail_memory(&batch->error);
        }
    }
    return true;
}

// NULL when there is nothing more to read.
static RowBatch *take_batch(Pipeline *pipeline) {
    pthread_mutex_lock(&pipeline->reading);
    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->no_more && pipeline->started - pipeline->written == pipeline->ring_size)
        pthread_cond_wait(&pipeline->has_room, &pipeline->lock);
    RowBatch *batch = pipeline->no_more ? NULL : &pipeline->ring[pipeline->started++ % pipeline->ring_size];
    pthread_mutex_unlock(&pipeline->lock);
    if (batch) {
        bool more = read_batch(pipeline->range, batch);
        pthread_mutex_lock(&pipeline->lock);
        pipeline->no_more |= !more;
        while (pipeline->ring_bytes > 0 && pipeline->ring_bytes + batch->text.length > RING_BYTES)
            pthread_cond_wait(&pipeline->has_room, &pipeline->lock);
        pipeline->ring_bytes += batch->text.length;
        pthread_mutex_unlock(&pipeline->lock);
    }
    pthread_mutex_unlock(&pipeline->reading);
    return batch;
}

static const char *unit_of(const RowFile *file) {
    return file->source->unit ? file->source->unit : "line";
}

static bool fail_in_row(const RowFile *file, int64_t line, Error *error) {
    return fail_within(error, ERROR_BAD_DATASET, "%s, %s %lld", file->file.name, unit_of(file), (long long)line);
}

static bool find_class(LabelSet *set, const RowFile *file, int64_t line, const char *name, int *index, Error *error) {
    const Buffer *declared = &file->file.class_names;
    if (declared->length && !set->declared.length)
        buffer_append(&set->declared, declared->data, declared->length);
    RowPlace place = {.file = file->index, .line = line};
    strncpy(place.unit, unit_of(file), sizeof place.unit - 1);
    return (!set->declared.failed || fail_memory(error)) &&
           (label_set_include(set, name, place, index, error) || fail_in_row(file, line, error));
}

static void keep_row(const EncodedRow *row, int64_t line, RowBatch *batch) {
    KeptRow kept = {line, (int)row->length, (int)row->second, row->labels != NULL, row->label != NULL};
    buffer_append(&batch->rows, &kept, sizeof kept);
    if (row->label)
        buffer_append(&batch->class_names, row->label, strlen(row->label) + 1);
    buffer_append(&batch->rows, row->ids, row->length * sizeof *row->ids);
    if (row->labels)
        buffer_append(&batch->rows, row->labels, row->length * sizeof *row->labels);
}

static bool tokenize_batch(const Pipeline *pipeline, RowEncoder **encoder, RowFields *fields, RowBatch *batch) {
    Error *error = &batch->error;
    if (!*encoder && !(*encoder = row_encoder_create(pipeline->request, error)))
        return false;
    const char *bytes = batch->text.data;
    for (size_t i = 0; i < batch->raw_rows.length / sizeof(RawRow); i++) {
        const RowSource *source = batch->file->source;
        RawRow raw = ((const RawRow *)batch->raw_rows.data)[i];
        raw.bytes = bytes;
        bytes += raw.length + 1;
        row_fields_clear(fields);
        EncodedRow row;
        Error row_error; // the batch may already hold a later fault, from reading
        if (!source->parse(source, &raw, fields, &row_error) ||
            !row_encode(*encoder, fields, &row, &batch->counts, &row_error)) {
            *error = row_error;
            return fail_in_row(batch->file, raw.line, error);
        }
        if (row.length)
            keep_row(&row, raw.line, batch);
    }
    return !(batch->rows.failed || batch->class_names.failed) || fail_memory(error);
}

static bool write_batch(Pipeline *pipeline, const RowBatch *batch) {
    if (batch->failed) {
        *pipeline->error = batch->error;
        return false;
    }
    const char *name = batch->class_names.data;
    for (size_t at = 0; at < batch->rows.length;) {
        KeptRow kept;
        memcpy(&kept, batch->rows.data + at, sizeof kept);
        const int32_t *ids = (const int32_t *)(batch->rows.data + at + sizeof kept);
        TokenExample row = {ids, kept.has_labels ? ids + kept.length : NULL, kept.length, kept.second, NO_CLASS};
        at += sizeof kept + (kept.has_labels ? 2 : 1) * (size_t)kept.length * sizeof *ids;
        if (kept.has_class) {
            if (!find_class(pipeline->request->labels, batch->file, kept.line, name, &row.class_index, pipeline->error))
                return false;
            name += strlen(name) + 1;
        }
        if (!examples_add_row(pipeline->examples, &row, pipeline->error))
            return false;
    }
    row_counts_add(pipeline->counts, &batch->counts);
    return true;
}

static void empty_batch(RowBatch *batch, bool free_memory) {
    Buffer *buffers[] = {&batch->raw_rows, &batch->text, &batch->rows, &batch->class_names};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        (free_memory ? buffer_free : buffer_clear)(buffers[i]);
    batch->counts = (RowCounts){0};
    batch->done = batch->failed = batch->ends_file = false;
}

static void hand_in(Pipeline *pipeline, RowBatch *batch) {
    pthread_mutex_lock(&pipeline->lock);
    batch->done = true;
    while (!pipeline->writing && (batch = &pipeline->ring[pipeline->written % pipeline->ring_size])->done) {
        pipeline->writing = true;
        pthread_mutex_unlock(&pipeline->lock);
        pipeline->failed = pipeline->failed || !write_batch(pipeline, batch);
        if (batch->ends_file)
            row_file_free(batch->file);
        pthread_mutex_lock(&pipeline->lock);
        pipeline->writing = false;
        pipeline->no_more |= pipeline->failed;
        pipeline->ring_bytes -= batch->text.length;
        pipeline->written++;
        empty_batch(batch, batch->text.length > LARGE_BATCH_BYTES);
        pthread_cond_signal(&pipeline->has_room);
    }
    pthread_mutex_unlock(&pipeline->lock);
}

static void *work(void *argument) {
    Pipeline *pipeline = argument;
    RowEncoder *encoder = NULL;
    RowFields fields = {0};
    for (RowBatch *batch; (batch = take_batch(pipeline));) {
        batch->failed |= !tokenize_batch(pipeline, &encoder, &fields, batch);
        if (encoder && batch->text.length > LARGE_BATCH_BYTES) {
            row_encoder_trim(encoder);
            row_fields_free(&fields);
        }
        pulse_advance();
        hand_in(pipeline, batch);
    }
    row_encoder_free(encoder);
    row_fields_free(&fields);
    return NULL;
}

bool pipeline_run(const DatasetRequest *request, RowRange *range, Examples *examples, RowCounts *counts, Error *error) {
    size_t thread_count = (size_t)max_i64(request->threads, 1), helpers = 0;
    Pipeline pipeline = {
        .request = request,
        .reading = PTHREAD_MUTEX_INITIALIZER,
        .range = range,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_room = PTHREAD_COND_INITIALIZER,
        .ring = calloc(BATCHES_PER_THREAD * thread_count, sizeof(RowBatch)),
        .ring_size = BATCHES_PER_THREAD * thread_count,
        .examples = examples,
        .counts = counts,
        .error = error,
    };
    pthread_t *threads = calloc(thread_count, sizeof *threads);
    if (threads && pipeline.ring) {
        while (helpers + 1 < thread_count && pthread_create(&threads[helpers], NULL, work, &pipeline) == 0)
            helpers++;
        work(&pipeline);
        for (size_t i = 0; i < helpers; i++)
            pthread_join(threads[i], NULL);
        for (size_t i = 0; i < pipeline.ring_size; i++)
            empty_batch(&pipeline.ring[i], true);
    } else {
        pipeline.failed = !fail_memory(error);
    }
    free(threads);
    free(pipeline.ring);
    return !pipeline.failed;
}
