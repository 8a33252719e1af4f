// The kinds of run.
#pragma once

#include "jobs/run/kind.h"

extern const RunKind PREPARE_RUN, TRAIN_RUN, EXPORT_RUN, COMMAND_RUN;

// The one that the job, which waits in `lane`, needs next.
static inline const RunKind *run_kind_for(const Job *job, Lane lane) {
    if (lane == LANE_PREPARE)
        return &PREPARE_RUN;
    if (lane == LANE_EXPORT)
        return &EXPORT_RUN;
    return job->spec.has.command ? &COMMAND_RUN : &TRAIN_RUN;
}
