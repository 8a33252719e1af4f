// All that differs between the kinds of run. Each kind is a file of jobs/kinds/.
#pragma once

#include "jobs/launch/diagnosis.h"
#include "jobs/launch/process.h"
#include "jobs/state/job.h"

// One report of one rank.
typedef struct {
    Run *run;
    int rank;
    const cJSON *report;
} Delivery;

typedef struct {
    const char *type;                                     // NULL ends a table
    bool (*take)(const Delivery *delivery, Error *error); // a failure means that the rank broke the protocol
    bool from_rank_0;                                     // from others it is ignored, like an unknown type
    bool follows_resumed;
} ReportHandler;

typedef struct {
    const char *task;    // its name in `start`
    bool trains;         // the job is `running` meanwhile: it counts attempts, shows ranks, and can be asked to pause
    const char *subject; // what messages call a run that does not train, such as "the export"
    bool restarts;       // after a fault that might pass
    ProcessKind process;
    const char *log_name; // see LaunchOrder

    const char *(*program)(const Run *run);
    // Adds what is the kind's own to a rank's `start`.
    bool (*brief)(const Run *run, int rank, cJSON *start, Error *error);
    // Called every turn while the ranks live, to find out whether they are stuck.
    void (*watch)(Run *run);
    // Once rank 0 is done, and the run is released from `job`. After a failure `give_up` is called.
    bool (*succeed)(Job *job, const Run *run, Error *error);
    // Takes ownership of `failure`.
    void (*give_up)(Job *job, cJSON *failure);

    // The rest are optional.
    const ReportHandler *reports;                                      // they prevail over those of every kind
    bool (*begin)(Run *run, Error *error);                             // before each launch
    void (*describe)(const Run *run, const Fault *fault, cJSON *json); // adds to a job's `error`
    void (*flush)(Run *run);                                           // before the run leaves its job
    void (*abandon)(Job *job);   // the server ends, and the released run had nothing to save
    void (*free_own)(void *own); // `Attempt.own`, which may be NULL
} RunKind;
