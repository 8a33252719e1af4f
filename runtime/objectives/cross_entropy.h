// The cross-entropy of a batch's targets, of which every objective is made.
#pragma once

#include "runtime/objectives/objective.h"

// Runs the head, and leaves each computed target's loss, and the likeliest output in its place, in the activations.
void cross_entropy_predict(const Pass *pass, float smoothing);
// The same, and gives the host a loss for each target of the whole examples.
bool cross_entropy_fetch(const Pass *pass, float smoothing, float *losses, Error *error);

// Runs the head both ways. `weights` is on the host, has a factor for each target of the whole examples, and is spoilt.
void cross_entropy_backward(const Pass *pass, float scale, float *weights);

// An Objective's `train`, where the terms are the targets' losses under label_smoothing_factor.
bool cross_entropy_train(const ObjectiveBatch *batch, ObjectiveStep step, Error *error);
