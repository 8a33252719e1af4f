// Puts every example of a dataset through the model once.
#pragma once

#include "runtime/train/exam.h"

#define PREDICTIONS_FILE "predictions.jsonl"

typedef struct {
    const Team *team;
    Feed *feed;
    int64_t step;                   // for messages
    const char *predictions_folder; // where to leave PREDICTIONS_FILE, or NULL
    Exam *exam;                     // NULL without predict_with_generate
} EvaluationRequest;

// Adds the metrics and the counts to `record`, the same on every rank, unless a pause has the evaluation `abandoned`.
// Collective.
bool evaluate(EvaluationRequest request, cJSON *record, bool *abandoned, Error *error);
