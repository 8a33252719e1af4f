// Threads take turns to read a batch, tokenize it side by side, and leave it in a ring. Whichever finds the oldest
// batch done writes it out. A full ring stops the reading, which bounds the memory.
#include "runtime/data/pipeline.h"

#include <pthread.h>
#include <stdlib.h>

#include "runtime/common/base/arithmetic.h"
#include "runtime/common/base/pulse.h"
#include "runtime/data/row.h"

enum {
    BATCH_BYTES = 1 << 16,
    LARGE_BATCH_BYTES = 2 * BATCH_BYTES, // memory that grew for one of these is given back
    RING_BYTES = MAX_ROW_BYTES, // of text, so that all threads together need no more memory than the longest row
    BATCHES_PER_THREAD = 4,
};

typedef struct {
    RowFile *file;         // that all its rows are from
    bool ends_file;        // and so frees it, since batches are written in order
    Buffer raw_rows, text; // RawRow values, and their bytes end to end, each with a NUL
    Buffer rows;           // of int32_t, for each row: its length, whether it has labels, its ids, any labels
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

static void keep_row(const EncodedRow *row, RowBatch *batch) {
    buffer_append(&batch->rows, (int32_t[]){(int32_t)row->length, row->labels != NULL}, 2 * sizeof(int32_t));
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
            return fail_within(error, ERROR_BAD_DATASET, "%s, %s %lld", batch->file->file.name,
                               source->unit ? source->unit : "line", (long long)raw.line);
        }
        if (row.length)
            keep_row(&row, batch);
    }
    return !batch->rows.failed || fail_memory(error);
}

static bool write_batch(Pipeline *pipeline, const RowBatch *batch) {
    if (batch->failed) {
        *pipeline->error = batch->error;
        return false;
    }
    const int32_t *words = (const int32_t *)batch->rows.data;
    for (size_t at = 0; at < batch->rows.length / sizeof *words;) {
        size_t length = (size_t)words[at];
        const int32_t *ids = words + at + 2, *labels = words[at + 1] ? ids + length : NULL;
        if (!examples_add_row(pipeline->examples, &(TokenExample){ids, labels, (int)length, .class_index = NO_CLASS},
                              pipeline->error))
            return false;
        at += 2 + (labels ? 2 : 1) * length;
    }
    row_counts_add(pipeline->counts, &batch->counts);
    return true;
}

static void empty_batch(RowBatch *batch, bool free_memory) {
    Buffer *buffers[] = {&batch->raw_rows, &batch->text, &batch->rows};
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
