// One task of one job, from when it gets its devices until its processes are gone. It lasts across restarts.
// All that takes a Run needs the ledger's lock.
//
//   WAITING -> WORKING -> ENDING -> KILLED -> RELEASED -> STUCK
//      ^---------- a restart ---------'
//
// Cancelling goes to RELEASED from any stage.
#pragma once

#include "jobs/launch/crew.h"
#include "jobs/run/kind.h"
#include "jobs/run/site.h"

typedef enum {
    RUN_WAITING,  // to launch, at `deadline`
    RUN_WORKING,  // no verdict yet
    RUN_ENDING,   // there is a verdict; until `deadline` ranks may exit by themselves, or report a deeper cause
    RUN_KILLED,   // waiting, until `deadline`, for the processes to be gone before the job's state changes
    RUN_RELEASED, // the job has moved on, and the run holds its devices until its processes are gone
    RUN_STUCK,    // they outlasted `deadline`: its GPUs are unavailable, and its place in the lane is given up
} RunStage;

// Later ones prevail: a rank that dies once rank 0 is done does no harm, but one that found the result wrong is heard.
typedef enum { VERDICT_NONE, VERDICT_TRANSIENT_FAULT, VERDICT_PAUSED, VERDICT_DONE, VERDICT_LASTING_FAULT } Verdict;

// What starts afresh with each launch.
typedef struct {
    Crew crew;
    int64_t batch; // of the journal: ranks get `start` once it is committed
    Verdict verdict;
    Fault fault; // the deepest cause so far, if `faulted`
    bool faulted;
    bool resumed;         // the job's progress has gone back to where this attempt began, and now follows it
    cJSON *rendezvous;    // a report, kept for the other ranks
    double relayed_at;    // when the ranks were last told that one of them advances
    int64_t result_step;  // that rank 0's `done` gave
    int64_t first_step;   // the first step reported, and
    double first_step_at; // when: for the time left
    double launched_at, killed_at;
    double verdict_at; // when the first one came
    void *own;         // of the run's kind
} Attempt;

struct Run {
    Run *next;
    Site *site;
    const RunKind *kind;
    Job *job; // NULL once released
    ResourceId job_id;
    Ticket ticket;
    Lane lane;
    GpuSet gpus; // of this host
    bool on_gpus;
    int workers;
    int nodes; // of the cluster, or 0 on this host
    LaunchOrder order;
    RunStage stage;
    double deadline;
    Attempt attempt;
    Activity activity;
};

// Gives the job, which waits in `lane`, a run. It is launched when it is first advanced.
Run *run_create(Site *site, const RunKind *kind, Job *job, Lane lane, GpuSet gpus, Error *error);
void run_free(Run *run);

// Ends the processes, and moves on to `stage`.
void run_kill(Run *run, RunStage stage);
// Kills the processes and parts the run from its job, whose state is the caller's to set.
void run_release(Run *run);
// Launches it again after `delay` seconds. Its processes must be gone.
void run_restart(Run *run, double delay);

// Whether its ranks wait for the server: for `start`, or to be heard.
bool run_is_held_back(const Run *run);
// Whether the job is to save and stop, for a pause or for the server's end.
bool run_should_stop(const Run *run);
// Whether killing the run, which must have its job, would lose training that a pause could save.
bool run_has_unsaved_work(const Run *run);

// The index on its host of the GPU that is number `place` among the job's there.
int run_gpu(const Run *run, int place);
int run_first_gpu(const Run *run, int rank);

// Takes ownership of `execution`.
void run_set_execution(Run *run, cJSON *execution);
// Sets the time left after the job's present step from this attempt's pace, which takes in evaluations and saves.
// Until there is one, a step counts as `step_seconds`. Either number may be NaN.
void run_estimate_end(Run *run, double total_steps, double step_seconds);
