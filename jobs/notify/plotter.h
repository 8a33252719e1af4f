// The thread that copies committed metrics and evaluations into TensorBoard's files, in jobs/ID/tensorboard. A file is
// only ever appended to. Whenever a job starts or goes back, and after a crash, a new one is written from the first
// step, so the folder always comes to hold what the database does.
#pragma once

#include "jobs/state/ledger.h"

typedef struct Plotter Plotter;

Plotter *plotter_start(Ledger *ledger, Error *error);
// Takes a moment to catch up, and leaves the rest to the next start.
void plotter_stop(Plotter *plotter);
