// The cross-entropy of a batch's targets, of which every objective is made.
#pragma once

#include "runtime/objectives/objective.h"

// Runs the head, and leaves each target's loss, and the likeliest output in its place, in the activations.
void cross_entropy_predict(const Pass *pass, float smoothing);
// The same, and copies the losses to the host.
bool cross_entropy_fetch(const Pass *pass, float smoothing, float *losses, Error *error);

typedef struct {
    float scale, smoothing;
    const float *weights; // optional: a further factor for each target, on the device
} LossGradient;

// Runs the head both ways, and leaves each target's loss in the activations.
void cross_entropy_backward(const Pass *pass, LossGradient gradient);

// An Objective's `train`, where the terms are the targets' losses under label_smoothing_factor.
bool cross_entropy_train(const ObjectiveBatch *batch, ObjectiveStep step, Error *error);
