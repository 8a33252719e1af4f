// Which precision a training job computes in, once each rank has opened its device, and what the user is told of it.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/device/placement.h"

// A back end keeps its `bf16_products` only if every rank has them, and the job did not begin in fp32. Collective.
bool precision_settle(const Arguments *args, const Placement *placement, Backend *backend, Collectives *group,
                      Error *error);
