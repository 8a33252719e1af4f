#pragma once

#include "runtime/train/trainer.h"

#define PREDICTIONS_FILE "predictions.jsonl"

// Evaluates every example once, reports the result, and gives its score (see Progress). With `save_predictions`, the
// final evaluation leaves PREDICTIONS_FILE in the job's folder. A pause ends it within a micro-batch, with no result
// and `progress.owes_evaluation` still set. Collective.
bool evaluate(Trainer *trainer, double *score, Error *error);
