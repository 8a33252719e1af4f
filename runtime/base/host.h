// What this process may use of the machine, within its CPU affinity and control group.
#pragma once

#include <stdint.h>

int host_cores(void);
int64_t host_available_memory(void);
