// The rows of uploads. Deleting one makes it expire, so that its row outlasts its file and the janitor finishes what a
// crash interrupts.
#pragma once

#include "jobs/store/store.h"

typedef struct {
    const char *id, *filename, *purpose;
    int64_t expires_at; // or 0
    const char *json;   // as served
} UploadRow;

bool upload_row_insert(Store *store, UploadRow row, Error *error);
// Appends its JSON to `out`, which may be NULL.
bool upload_row_get(Store *store, const char *id, Buffer *out, Error *error);
bool upload_rows_list(Store *store, const UploadQuery *query, ItemVisitor *visit, void *context, bool *has_more,
                      Error *error);
// An upload that a job has yet to tokenize is ERROR_CONFLICT.
bool upload_row_expire(Store *store, const char *id, Error *error);
