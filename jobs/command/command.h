// One attempt of a command job: what its program reports (docs/commands.md), and what follows when it goes quiet.
// All calls need the Jobs lock.
#pragma once

#include "jobs/command/ration.h"
#include "jobs/command/tally.h"
#include "jobs/internal.h"

typedef struct {
    bool reports;      // it has reported a step or a phase, so its output no longer counts as progress
    bool succeeded;    // it has exited with status 0
    bool said_waiting; // its last report did
    int64_t last_step, output_bytes;
    double patience_seconds; // that its phase asked for
    cJSON *trace;            // its agent's answer, in this spell of quiet
} ProgramRank;

typedef struct {
    Rations rations;

    // steps.c
    Tally tally;
    int64_t recorded_step; // in this attempt, or 0
    double recorded_at, first_report_at;
    int64_t odd_batch, odd_batch_steps;  // a size other than the effective one, and for how many steps in a row
    double epochs_ended, epoch_examples; // the latter since the last of those
    double last_epoch;
    bool told_late, told_duplicates, told_non_finite;

    // silence.c
    double stepped_at, longest_step_seconds;
    double traced_at, warned_at; // in this spell of quiet, or 0
    int warnings;

    // The first rank to report an error: others may fail because of it, and exit sooner.
    int first_to_fail;
    char failure[320];

    ProgramRank ranks[]; // [workers]
} Command;

bool command_begin(Jobs *jobs, Run *run, Error *error);
void command_free(Command *command, int workers);
// Acts on a message from a rank's agent. Returns false for a type that is not only a command job's.
bool command_take(Jobs *jobs, Run *run, int rank, const cJSON *message);
// Does whatever is due. `timeout` is the stall limit that the spec sets, if it does.
void command_tend(Jobs *jobs, Run *run, double timeout);

// steps.c
void command_take_step(Jobs *jobs, Run *run, int rank, const cJSON *report);
void command_take_plan(Jobs *jobs, Run *run, const cJSON *report);
void command_take_evaluation(Jobs *jobs, Run *run, const cJSON *report);
// Stores the steps that no rank has yet to report.
void command_record_steps(Jobs *jobs, Run *run);
// Drops the metrics and evaluations that follow `step`, which an attempt goes on from, and says so if it is a restart.
void command_go_back(Jobs *jobs, Job *job, int64_t step);

// silence.c
void command_check_silence(Jobs *jobs, Run *run, double timeout);
// The Python stack of a rank that was found quiet, or NULL.
const char *command_stack(const Command *command, int rank);
