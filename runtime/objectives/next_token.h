// The cross-entropy of each target token, given the tokens before it.
#pragma once

#include "runtime/objectives/objective.h"

extern const Objective NEXT_TOKEN;

// Leaves each target's loss, and the likeliest token in its place, in the activations.
void next_token_predict(const Pass *pass);
