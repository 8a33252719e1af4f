// The variables that a user's program starts with. docs/commands.md lists them.
#pragma once

#include "runtime/common/base/files.h"
#include "runtime/common/spec/spec.h"

typedef struct {
    const cJSON *start;     // the supervisor's message
    const Spec *spec;       // from that message
    const char *rendezvous; // "PORT HOST" of rank 0
    int reports, dumps;     // this process's descriptors, which the program opens by their paths
} ProgramContext;

// Sets them in this process, moves to the program's folder, and creates the job's.
bool environment_prepare(const ProgramContext *context, Error *error);
