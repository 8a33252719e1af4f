// A job's metrics, evaluations and events. `job` is its number.
#pragma once

#include "jobs/store/journal.h"

#define INSERT_RECORD "INSERT INTO records (job, id, kind, step, type, json) VALUES (?, ?, ?, ?, ?, ?)"

void records_add(Journal *journal, int64_t job, int64_t step, const Record *record);
// Each drops metrics and evaluations. Events stay.
void records_drop_after_id(Journal *journal, int64_t job, int64_t id);
void records_drop_after_step(Journal *journal, int64_t job, int64_t step);

// As `jobs_records` describes it.
bool records_page(Store *store, const char *id, const RecordQuery *query, RecordVisitor *visit, void *context,
                  RecordPage *page, Error *error);
// Sets `record` to the last one committed of that kind, at `step` or earlier, or to NULL. The caller frees it.
bool records_last_until(Store *store, int64_t job, RecordKind kind, int64_t step, cJSON **record, Error *error);
