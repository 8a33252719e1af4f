// DPO's reference: the log-probability of every answer by the model as the job starts. Each is computed once, and kept
// in the job's folder (docs/protocol.md), so there is never a second model.
#pragma once

#include "runtime/train/trainer.h"

// The pairs of one dataset that the job will use, in the order in which they are scored.
typedef struct {
    Feed *feed;
    const char *file_name;
    int64_t needed, known;
    bool follows_plan; // or else the dataset's order
} ReferencePart;

typedef struct {
    Trainer *trainer;
    ReferencePart parts[2];
} ReferenceScores;

// Gives the feeds what earlier attempts have kept. A job that compares no pairs needs nothing. Collective.
bool reference_read(Trainer *trainer, ReferenceScores *reference, Error *error);
bool reference_is_whole(const ReferenceScores *reference);
// Scores the rest, unless it is `paused` first. The engine must hold the starting weights. Collective.
bool reference_complete(ReferenceScores *reference, bool *paused, Error *error);
