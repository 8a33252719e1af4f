// One rank's state during a job. Only the files that direct the job see all of it; the others take the parts they need.
#pragma once

#include "runtime/common/spec/spec.h"
#include "runtime/train/feed.h"
#include "runtime/train/inputs.h"
#include "runtime/train/optimizer.h"
#include "runtime/train/progress.h"
#include "runtime/train/team.h"
#include "runtime/train/timetable.h"

enum { STEP_WINDOW_ROWS = 1 << 18 }; // a larger step is shared out that many rows at a time

typedef struct {
    void *memory;
    size_t bytes;
} Allocation;

typedef struct {
    const Spec *spec;
    const Inputs *inputs;
    Team team;
    Plan plan;
    Timetable timetable;
    TrainingProgress progress;
    int64_t resumed_step, saved_step; // where this attempt began, and the last step that a checkpoint holds

    // Device memory. `state` holds the engine and the optimizer; `workspace` holds the activations of either feed.
    Allocation state, workspace;
    Engine engine;
    Optimizer optimizer;
    Feed training, evaluation;
    ExampleRow *window; // of a step's rows
} Trainer;
