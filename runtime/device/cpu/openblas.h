// Matrix products through OpenBLAS, as single-threaded calls spread over the back end's own threads.
#pragma once

#include "runtime/device/backend.h"

// OpenBLAS has a fixed number of work buffers, and crashes when they run out.
enum { OPENBLAS_MOST_CALLERS = 64 };
enum { OPENBLAS_SCRATCH_BYTES = 4608 << 10 }; // for each thread

// Loads the library for the life of the process.
bool openblas_load(Error *error);
void openblas_matmul(Backend *backend, const Matmul *op);
