// What children say (docs/protocol.md). A child may be confused or damaged, so nothing in a report is taken on trust.
#pragma once

#include "jobs/launch/vitals.h"
#include "jobs/run/run.h"

// Reads once from a rank's channel and acts on its reports. Returns whether there may be more to read.
bool run_receive(Run *run, int rank);
void run_take_report(Run *run, int rank, const cJSON *report);

// For the kinds' own handlers.
bool report_take_done(const Delivery *delivery, Error *error);
// The member, or NULL after an error.
const cJSON *report_require_object(const Delivery *delivery, const char *key, Error *error);

static inline Vitals *sender_vitals(const Delivery *delivery) {
    return &delivery->run->attempt.crew.vitals[delivery->rank];
}
