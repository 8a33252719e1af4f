// The latest changes of all jobs' states, in one sequence.
#pragma once

#include "jobs/store/journal.h"

// The JSON is an object without an id.
#define INSERT_CHANGE "INSERT INTO changes (type, json) VALUES (?, ?)"

void change_row_add(Journal *journal, const char *type, const char *json);
// As `jobs_changes` and `jobs_last_change` describe them.
bool change_rows_page(Store *store, const RecordQuery *query, RecordVisitor *visit, void *context, RecordPage *page,
                      Error *error);
bool change_rows_last(Store *store, int64_t *id, Error *error);
