// A job's metrics or evaluations as CSV: a row for each record, and a column for each name that has a number in any.
#pragma once

#include "server/http/reply.h"

typedef struct {
    const char *job_id;
    RecordQuery query;      // of one kind; the limit is not read
    const char *loss_alias; // a literal that names a last column which repeats `loss`, or NULL
} CsvSource;

// Both read the whole history, so neither may run as WORK_INSTANT. The reply holds one page at a time. It has the
// records that were there at its start, and breaks off if the job goes back or is deleted before they are all sent.
bool csv_reply(Request *request, const CsvSource *source, Error *error);
bool csv_measure(Request *request, const CsvSource *source, int64_t *bytes, Error *error);
// Such as job-ID-metrics.csv.
void csv_print_filename(const CsvSource *source, Buffer *out);
