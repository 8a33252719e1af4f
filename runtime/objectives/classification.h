// The cross-entropy of each example's class.
#pragma once

#include "runtime/objectives/objective.h"

extern const Objective CLASSIFICATION;
