// A spec as it is shown to those who have only the result.
#pragma once

#include "runtime/common/spec/spec.h"

// Only what shapes the result and is no default. An absolute path is cut to its last part. NULL for lack of memory.
cJSON *spec_to_shared_json(const Spec *spec);
