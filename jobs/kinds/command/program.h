// What is known of a user's program in one attempt (docs/commands.md).
#pragma once

#include "jobs/kinds/command/ration.h"
#include "jobs/kinds/command/tally.h"
#include "jobs/run/run.h"

typedef struct {
    bool reports;      // it has reported a step or a phase, so its output no longer counts as progress
    bool succeeded;    // it has exited with status 0
    bool said_waiting; // its last report did
    int64_t last_step, output_bytes, collectives;
    double patience_seconds; // that its phase asked for
    cJSON *trace;            // its agent's answer, in this spell of quiet
} ProgramRank;

// How many collectives one rank's reports may be ahead of another's, and still be compared.
enum { REMEMBERED_COLLECTIVES = 256 };

typedef struct {
    int64_t number; // from 1
    int rank;       // the first to announce it
    char description[128];
} Announcement;

typedef struct {
    Rations rations;

    // steps.c
    Tally tally;
    MetricNames metric_names;
    bool total_unknown[COUNT_KINDS]; // some step's count was
    int64_t recorded_step;           // in this attempt, or 0
    double recorded_at, first_report_at;
    int64_t odd_batch, odd_batch_steps;  // a size other than the effective one, and for how many steps in a row
    double epochs_ended, epoch_examples; // the latter since the last of those
    double last_epoch;
    bool told_late, told_duplicates, told_non_finite;

    // collectives.c
    Announcement announcements[REMEMBERED_COLLECTIVES]; // by their number, in a ring

    // silence.c
    double stepped_at, longest_step_seconds;
    double traced_at, warned_at; // in this spell of quiet, or 0
    int warnings;

    // The first rank to report an error: others may fail because of it, and exit sooner.
    int first_to_fail;
    char failure[320];

    int size;
    ProgramRank ranks[]; // [size]
} Program;

// NULL between attempts.
static inline Program *program_of(const Run *run) {
    return run->attempt.own;
}
