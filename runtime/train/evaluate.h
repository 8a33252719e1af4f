#pragma once

#include "runtime/train/trainer.h"

#define PREDICTIONS_FILE "predictions.jsonl"

// Evaluates every example once, reports the result, and gives its score (see Progress). With `save_predictions`, the
// final evaluation leaves PREDICTIONS_FILE in the job's folder. Collective.
bool evaluate(Trainer *trainer, double *score, Error *error);
