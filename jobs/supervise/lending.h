// Lends devices to the models that users try, and takes them back for jobs. Under the ledger's lock.
#pragma once

#include "jobs/supervise/devices.h"

// Gives the question to the guest that has those weights, or to a new one. After a failure it is still the caller's.
bool lending_ask(Devices *devices, const Job *job, WeightsKey key, Question *question, Error *error);
// Unloads the models of a job that is being deleted.
void lending_forget(Devices *devices, const Job *job);

// Unloads the idle models on the CPU, whose memory a job would otherwise do without. Returns whether they are gone.
bool lending_clear_cpu(Devices *devices);
// After the jobs have had their turn: recalls the GPUs that one waits for, and places the guests that wait.
void lending_dispatch(Devices *devices, double now);
// Called every turn.
void lending_advance(Devices *devices);
