// What the machine has, and what this process may use of it, within its CPU affinity and control groups (v1 or v2).
#pragma once

#include <stdbool.h>
#include <stdint.h>

int host_cores(void);
int64_t host_available_memory(void);
// Whether the PCI bus has one, with or without a driver.
bool host_has_nvidia_gpu(void);
