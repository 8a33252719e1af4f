// Direct preference optimization: a pair's loss falls as the model favours its chosen answer over the rejected one by
// more than the reference does.
#pragma once

#include "runtime/objectives/objective.h"

extern const Objective PREFERENCE;

// The log-probability of every answer in the batch, by the model as it is now.
bool preference_score_answers(const ObjectiveBatch *batch, double (*scores)[PAIR], Error *error);
