// The cross-entropy of each target token, given the tokens before it.
#pragma once

#include "runtime/objectives/objective.h"

extern const Objective NEXT_TOKEN;
