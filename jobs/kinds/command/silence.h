// A program that has gone quiet. Its ranks wait for each other, so only the silence of all means anything; their
// stacks then tell the one that is stuck from those that wait for it.
#pragma once

#include "jobs/kinds/command/program.h"

// Warns of a silence, and at the stall limit blames a rank for it.
void program_check_silence(Run *run);
// The Python stack of a rank that was found quiet, or NULL.
const char *program_stack(const Program *program, int rank);
