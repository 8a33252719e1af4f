// The forward and backward passes of every model family, over the back end's operations.
#pragma once

#include "runtime/model/pass.h"

// Leaves each target's loss and the predicted token in the activations.
void transformer_evaluate(const Pass *pass);

// Told that the gradients of a stage, and of all later stages, have their last addition from this pass.
typedef void StageListener(void *context, int stage);

// Leaves each target's loss in the activations, and adds `scale` times the gradient of their sum to the model's.
// `on_stage` may be NULL.
void transformer_train(const Pass *pass, float scale, StageListener *on_stage, void *context);
