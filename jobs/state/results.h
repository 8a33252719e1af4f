// Replacing a job's artifacts. Workers only stage a result; the supervisor puts it in place under the hold of the
// ledger's lock that also says so, which leaves a cancel wholly before or wholly after.
//
// The old artifacts wait in artifacts.replaced-N until that is committed, N being `results` beforehand. So a
// folder with the job's present count belongs to a swap that a crash kept from the database, and is put back.
#pragma once

#include "jobs/state/job.h"

// What an export of that step is asked for, or else the spec: {step, merge, dtype, gguf}. NULL for lack of memory.
cJSON *result_form(const Job *job, int64_t step);
// Adds the model card first. After a failure, call `result_restore`.
bool result_publish(Job *job, int64_t step, Error *error);
// Undoes a swap that failed or was never committed, if there is one. If the old artifacts have to stay aside, it tells
// the user where, and returns false.
bool result_restore(Job *job);
