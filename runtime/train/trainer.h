// One rank's state during a job. Only the files that direct the job see all of it; the others take the parts they need.
#pragma once

#include <pthread.h>

#include "runtime/common/spec/spec.h"
#include "runtime/train/continuations.h"
#include "runtime/train/feed.h"
#include "runtime/train/inputs.h"
#include "runtime/train/optimizer.h"
#include "runtime/train/progress.h"
#include "runtime/train/state_writer.h"
#include "runtime/train/timetable.h"

enum { STEP_WINDOW_ROWS = 1 << 18 }; // a larger step is dealt out that many rows at a time

typedef struct {
    void *memory;
    size_t bytes;
} Allocation;

// A checkpoint on its way to the disk.
typedef struct {
    bool is_recovery;
    TrainingProgress progress;
    Path folder, partial;
    StateWriter writer;
    // In the background:
    pthread_t thread;
    bool has_thread, succeeded;
    atomic_bool is_complete;
    Error error;
} Save;

typedef struct {
    const Spec *spec;
    Inputs *inputs;
    ObjectiveSettings settings;
    Team team;
    Plan plan;
    Timetable timetable;
    TrainingProgress progress;
    int64_t resumed_step, saved_step; // where this attempt began, and the last step that a checkpoint holds or will
    Save save;

    // Device memory. `state` holds the engine and the optimizer; `workspace` holds the activations of either feed, or a
    // generator's.
    Allocation state, workspace;
    Allocation copy; // on the host, for a save in the background; may be empty
    bool copy_is_claimed;
    Engine engine;
    Optimizer optimizer;
    Feed training, evaluation;
    GenerationRoom generation;
    ExampleRow *window; // of a step's rows
} Trainer;
