// A job in memory, which is where it is changed. Changes reach the database through the journal.
// All that takes a Job needs the ledger's lock, and a Job without a run is valid only while that is held.
#pragma once

#include "jobs/state/ledger.h"
#include "jobs/state/status.h"
#include "jobs/store/checkpoint_rows.h"

typedef struct Run Run;

// What the supervisor remembers between attempts.
typedef struct {
    int64_t last_record;          // id
    int64_t last_result;          // no metrics or evaluation has a higher id
    int64_t launches;             // of training
    int64_t furthest_step;        // of any attempt
    int64_t restarts_in_a_row;    // since `furthest_step` last rose
    int64_t owes_restart_event;   // the last attempt was cut short
    int64_t without_peer_to_peer; // direct copies between its GPUs failed their trial, since the last resume
    int64_t had_artifacts;        // when the pending export was asked for
    // Whatever `execution` has said since.
    int64_t began_in_fp32, began_in_bf16;
    // Of a command, or 0: the first step that may have no record, and the first whose totals are unknown.
    int64_t thinned_from, uncounted_from;
    // The conditions under which `execution` was reported.
    int64_t layout_workers, layout_on_gpus, layout_memory_limit;
} Notes;

struct Job {
    Job *next;
    Ledger *ledger;
    ResourceId id;
    Ticket ticket;
    JobState state;
    Spec spec;
    Status status;
    Notes notes;
    bool has_artifacts, deleted;
    int64_t artifacts_step, export_step, best_step; // or NO_STEP
    int64_t results;                                // how many have been put in place
    SavedStep *saved;                               // its checkpoints, in order of step
    size_t saved_count;
    Run *run;      // the supervisor's
    int64_t batch; // the journal's batch that has its last change
};

// Frees what it holds.
void job_clear(Job *job);

// A command has nothing to prepare.
bool job_is_prepared(const Job *job);
// Whether it has yet to read the uploads and jobs that it names. One that a passing error stopped is expected to be
// resumed.
bool job_needs_inputs(const Job *job);

// After any change to the job's fields.
void job_touch(Job *job);
// A change that was lost for lack of memory stops all commits, so that the database never has a hole.
void job_require(Job *job, bool allocated);
// Replaces one of the status's documents, taking ownership of `value`. NULL is taken for a failed allocation.
void job_put(Job *job, cJSON **document, cJSON *value);
// Makes it null.
void job_drop(Job *job, cJSON **document);

// Counts the step that `progress` has just reached, whose own counts may be NaN. A step further than any before ends a
// row of restarts.
void job_count_step(Job *job, double examples, double tokens);
