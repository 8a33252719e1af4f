// A program's reports of its work, as records. The running totals are the job's `progress` itself.
#pragma once

#include "jobs/kinds/command/program.h"

void program_take_step(Run *run, int rank, const cJSON *report);
void program_take_plan(Run *run, const cJSON *report);
void program_take_evaluation(Run *run, const cJSON *report);
// Stores the steps that no rank has yet to report.
void program_record_steps(Run *run);
// Drops the metrics and evaluations that follow `step`, which an attempt goes on from, and says so if it is a restart.
void program_go_back(Job *job, int64_t step);
