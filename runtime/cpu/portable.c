#define OPERATIONS cpu_portable_operations
#include "runtime/cpu/kernels/operations.h"
