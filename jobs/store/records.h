// A job's metrics, evaluations and events. `job` is its number.
#pragma once

#include "jobs/store/journal.h"

#define INSERT_RECORD "INSERT INTO records (job, id, kind, step, type, json) VALUES (?, ?, ?, ?, ?, ?)"

void records_add(Journal *journal, int64_t job, int64_t step, const Record *record);
// Drops the metrics and evaluations that come after either the step or the id. Events stay.
void records_drop_after(Journal *journal, int64_t job, int64_t step, int64_t id);

// As `jobs_records` describes it.
bool records_page(Store *store, const char *id, const RecordQuery *query, RecordVisitor *visit, void *context,
                  RecordPage *page, Error *error);
// Sets `record` to the last one committed of that kind, at `step` or earlier, or to NULL. The caller frees it.
bool records_last_until(Store *store, int64_t job, RecordKind kind, int64_t step, cJSON **record, Error *error);
