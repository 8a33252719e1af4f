// The CPU back end as a worker opens it.
#pragma once

#include "runtime/device/placement.h"

// If the job asks for bf16, its products are on the best unit that passes its check. Each that fails is a warning.
Backend *cpu_device_open(const Placement *placement, Error *error);
