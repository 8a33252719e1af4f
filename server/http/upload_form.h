// The form of an upload: its `file` goes to disk as it arrives, and the other fields may come before or after it.
#pragma once

#include "jobs/jobs.h"

typedef struct UploadForm UploadForm;

// `declared_bytes` is the size of the whole body, or 0 if it is not known. `max_bytes` limits the file.
UploadForm *upload_form_begin(Jobs *jobs, const char *content_type, int64_t declared_bytes, int64_t max_bytes,
                              Error *error);
bool upload_form_feed(UploadForm *form, const char *bytes, size_t size, Error *error);
// Stores the file, and appends its JSON to `out`.
bool upload_form_commit(UploadForm *form, Buffer *out, Error *error);
// Removes a file that was not committed. Takes NULL.
void upload_form_free(UploadForm *form);
