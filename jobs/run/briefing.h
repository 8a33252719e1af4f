// What the supervisor tells ranks (docs/protocol.md).
#pragma once

#include "jobs/run/run.h"

// Sends each rank what is due: `start`, `rendezvous` and `pause`.
void run_brief(Run *run);

// The members that every `start` has.
bool start_add_job(const Job *job, const char *task, int64_t threads, cJSON *start, Error *error);
// Those that several kinds have.
void start_add_place(const Run *run, int rank, cJSON *start);
// Offers the checkpoint of that step, or for NO_STEP all of them, newest first.
bool start_add_checkpoints(const Run *run, int64_t only_step, cJSON *start, Error *error);
