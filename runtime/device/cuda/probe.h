#pragma once

#include "runtime/common/base/json.h"

// The GPUs that this process may use, as docs/protocol.md describes them. `error` says why there are none, or why one
// is left out. NULL only when memory runs out.
cJSON *probe_gpus(void);
