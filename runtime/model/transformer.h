// The forward and backward passes of every model family, over the back end's operations.
#pragma once

#include "runtime/model/pass.h"

// Leaves each target's loss and the predicted token in the activations.
void transformer_evaluate(const Pass *pass);

// Leaves each target's loss in the activations, and adds `scale` times the gradient of their sum to the model's.
void transformer_train(const Pass *pass, float scale);
