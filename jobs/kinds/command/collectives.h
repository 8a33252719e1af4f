// Compares the collectives that a program's ranks say they enter. Where those differ, the ranks would hang, crash
// without a word, or go on with garbage.
#pragma once

#include "jobs/run/run.h"

void program_take_collective(Run *run, int rank, const cJSON *report);
// Whether the rank has announced a collective that some other has not, so that a mismatch may yet come to light.
bool program_awaits_collective(const Run *run, int rank);
