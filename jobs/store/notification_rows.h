// What webhooks have yet to take. Of one job's notifications only the oldest is ever due, which keeps their order.
#pragma once

#include "jobs/store/journal.h"

typedef struct {
    int64_t number, job;
    const char *id, *type;
    const char *receiver; // the allowed address that `url` began with
    const char *url, *body;
    int64_t created_at, tries;
    double due; // Unix time
} NotificationRow;

// The row is valid during the call.
typedef void NotificationVisitor(void *context, const NotificationRow *row);

// All but `number` and `tries`.
void notification_row_add(Journal *journal, const NotificationRow *row);
// Counts a try that failed.
void notification_row_postpone(Journal *journal, int64_t number, double due);
// Its job's next one is then due.
void notification_row_remove(Journal *journal, int64_t number, int64_t job);
// Ends every wait between tries.
void notification_rows_hasten(Journal *journal);
// For each receiver in turn, the `limit` that are due soonest, in that order.
bool notification_rows_next(Store *store, int limit, NotificationVisitor *visit, void *context, Error *error);
