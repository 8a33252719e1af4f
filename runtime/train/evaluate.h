// Puts every example of a dataset through the model once.
#pragma once

#include "runtime/objectives/objective.h"
#include "runtime/train/feed.h"
#include "runtime/train/team.h"

#define PREDICTIONS_FILE "predictions.jsonl"

typedef struct {
    const Team *team;
    Feed *feed;
    const Objective *objective;
    const char *predictions_folder; // where to leave PREDICTIONS_FILE, or NULL
} EvaluationRequest;

// The same on every rank.
typedef struct {
    bool abandoned; // a pause ends an evaluation within a micro-batch, and the rest then means nothing
    double sums[MAX_OBJECTIVE_SUMS];
    ExampleCounts counts;
} EvaluationResult;

// `step` is for messages. Collective.
bool evaluate(EvaluationRequest request, int64_t step, EvaluationResult *result, Error *error);
