// Bounds what a program's reports add to the database. Each kind of record has a ration of bytes, which grows with the
// attempt's age. While that is spent, only the newest record is kept, to be stored when there is room or a rank ends.
#pragma once

#include "jobs/run/run.h"

typedef enum { RATION_STEPS, RATION_EVALUATIONS, RATION_EVENTS, RATION_KINDS } RationKind;

typedef struct {
    int64_t spent_bytes;
    cJSON *waiting; // the newest record, or NULL
    const char *waiting_type;
    bool told;
} Ration;

typedef struct {
    const Run *run; // which must still have its job
    double begun_at;
    Ration kinds[RATION_KINDS];
} Rations;

// Takes ownership of `record`. `type` must be a literal.
void rations_offer(Rations *rations, RationKind kind, const char *type, cJSON *record);
// The same for an event. `data` may be NULL.
void rations_offer_event(Rations *rations, const char *type, cJSON *data, const char *format, ...) PRINTF_LIKE(4);
// Stores the waiting records that there is room for, or with `all` every one.
void rations_catch_up(Rations *rations, bool all);
void rations_free(Rations *rations);
