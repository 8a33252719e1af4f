// One task of one job, from when it gets its devices until its processes are gone. It lasts across restarts.
// All calls need the Jobs lock, and only the supervisor's thread may call `run_advance`, which starts children.
//
//   WAITING -> WORKING -> ENDING -> KILLED -> RELEASED -> STUCK
//      ^---------- a restart ---------'
//
// Cancelling goes to RELEASED from any stage.
#pragma once

#include "jobs/cluster/gate.h"
#include "jobs/command/command.h"
#include "jobs/crew.h"
#include "jobs/internal.h"

typedef enum { TASK_PREPARE, TASK_TRAIN, TASK_EXPORT } Task;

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
    bool faulted, resumed;
    cJSON *plan, *rendezvous; // reports, kept for later
    double relayed_at;        // when the ranks were last told that one of them advances
    int64_t result_step;      // that rank 0's `done` gave
    int64_t first_step;       // the first step reported, and
    double first_step_at;     // when: for the time left
    double launched_at, killed_at;
    double verdict_at; // when the first one came
    Gate *gate;        // until all ranks have joined from the cluster's hosts
    Command *command;  // of a command job
} Attempt;

struct Run {
    Run *next;
    Job *job; // NULL once released
    ResourceId job_id;
    Ticket ticket;
    Task task;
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

// Gives the job, which waits in `lane`, a run.
bool run_create(Jobs *jobs, Job *job, Lane lane, GpuSet gpus, Error *error);
// Does whatever is due. Returns false once the run can be freed.
bool run_advance(Jobs *jobs, Run *run);
void run_free(Run *run);

// Reads once from a rank's channel and acts on its reports. Returns whether there may be more to read.
bool run_receive(Jobs *jobs, Run *run, int rank);
void run_take_report(Jobs *jobs, Run *run, int rank, const cJSON *report);
// Ends the attempt within `grace` seconds, for this fault unless a better verdict comes or has come.
void run_blame(Jobs *jobs, Run *run, const Fault *fault, double grace);
// The same for a fault whose message is a predicate, such as "made no progress", which `run_word_fault` completes.
void run_blame_observed(Jobs *jobs, Run *run, Fault *fault, double grace);
void run_word_fault(const Run *run, Fault *fault);
// Such a fault, for the `exited` that an agent sent. The rank counts as finished.
Fault run_describe_exit(Run *run, int rank, const cJSON *message);
// Takes ownership of `execution`.
void run_set_execution(Jobs *jobs, Run *run, cJSON *execution);
void run_set_verdict(Jobs *jobs, Run *run, Verdict verdict, double grace);

// Whether its ranks wait for the server: for `start`, or to be heard.
bool run_is_held_back(const Jobs *jobs, const Run *run);
// Whether some rank is starting CUDA or NCCL, which shows no progress for as long as it takes.
bool run_is_starting_gpus(const Run *run);
// Whether killing the run, which must have its job, would lose training that a pause could save.
bool run_has_unsaved_work(const Run *run);
// Kills the processes and parts the run from its job, whose state is the caller's to set.
void run_release(Jobs *jobs, Run *run);
// Launches it again after `delay` seconds. Its processes must be gone.
void run_restart(Jobs *jobs, Run *run, double delay);

// briefing.c: what the supervisor tells ranks, and what it shows of them.
void run_brief(Jobs *jobs, Run *run);
void run_show(Jobs *jobs, Run *run);

// outcome.c: what becomes of the job once an attempt is over.
void run_conclude(Jobs *jobs, Run *run);
// In the shape of a job's `error`.
cJSON *run_describe_fault(const Run *run, const Fault *fault);
// For a job whose training was ended without a save, by the server's own end.
void job_interrupt(Jobs *jobs, Job *job, const char *message);
// Ends a pending export. `failure` is NULL on success; it takes ownership.
void job_end_export(Jobs *jobs, Job *job, cJSON *failure);
