// The jobs whose TensorBoard files may lack records.
#pragma once

#include "jobs/store/journal.h"

typedef struct {
    int64_t job, edition;
    ResourceId id;
    bool running; // otherwise no record follows without a new edition
} EventFileRow;

// Has the job's file written from its beginning.
void event_file_row_renew(Journal *journal, int64_t job);
// Appends an EventFileRow for each.
bool event_file_rows_read(Store *store, Buffer *rows, Error *error);
// Once that edition is whole. A later one keeps the row.
bool event_file_row_remove(Store *store, EventFileRow row, Error *error);
