// Says why a job does not fit, and tries changes to its spec until one would.
#pragma once

#include "runtime/train/memory_plan.h"

// Sets ERROR_OUT_OF_MEMORY for a plan that is over its limit, or that the device has refused. Returns false.
bool memory_explain(const MemoryPlan *plan, bool was_refused, Error *error);
