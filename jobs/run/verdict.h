// How an attempt ends, who is to blame, and after how long.
#pragma once

#include "jobs/run/run.h"

// Ends the attempt within `grace` seconds.
void run_set_verdict(Run *run, Verdict verdict, double grace);
// The same for this fault, unless a better verdict comes or has come.
void run_blame(Run *run, const Fault *fault, double grace);
// The same for a fault whose message is a predicate, such as "made no progress", which `run_word_fault` completes.
void run_blame_observed(Run *run, Fault *fault, double grace);
void run_word_fault(const Run *run, Fault *fault);
// At once, for an error of the server's own.
void run_blame_server(Run *run, const Error *error);

// A fault with a predicate, for a process that ended or the `exited` that an agent sent. The rank counts as finished.
Fault run_describe_death(Run *run, int rank, const Process *process);
Fault run_describe_exit(Run *run, int rank, const cJSON *message);
// In the shape of a job's `error`.
cJSON *run_describe_fault(const Run *run, const Fault *fault);

// How long the ranks may make no progress. INFINITY if the spec sets no limit.
double run_stall_seconds(const Run *run);
// How long one of the cluster's hosts may be silent before it counts as lost.
double run_lost_seconds(const Run *run);
