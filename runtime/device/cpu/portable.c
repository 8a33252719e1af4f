#define OPERATIONS cpu_portable_operations
#include "runtime/device/cpu/kernels/operations.h"
