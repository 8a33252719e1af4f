// Uploaded datasets. Files travel as JSON in the shape of OpenAI's file object.
#pragma once

#include "jobs/jobs.h"

// Ends the name of an upload until it is whole.
#define UPLOAD_DRAFT ".partial"

// A file being received. Nothing of it is left after `upload_abort`, or after a crash and the next start.
typedef struct Upload Upload;

Upload *upload_begin(Jobs *jobs, Error *error);
bool upload_write(Upload *upload, const void *bytes, size_t size, Error *error);
// Each of these frees the upload. `expires_after` is in seconds, or 0 for never.
bool upload_commit(Upload *upload, const char *filename, const char *purpose, int64_t expires_after, Buffer *out,
                   Error *error);
void upload_abort(Upload *upload);

typedef struct {
    const char *after, *purpose; // each optional
    bool oldest_first;
    int limit;
} UploadQuery;

bool uploads_list(Jobs *jobs, const UploadQuery *query, ItemVisitor *visit, void *context, bool *has_more,
                  Error *error);
bool uploads_get(Jobs *jobs, const char *id, Buffer *out, Error *error);
bool uploads_path(Jobs *jobs, const char *id, Path *path, Error *error);
// A file that a job has yet to tokenize is ERROR_CONFLICT.
bool uploads_delete(Jobs *jobs, const char *id, Error *error);
