// Matrix products through cuBLASLt.
#pragma once

#include "runtime/device/cuda/kernels.h"

typedef struct Multiplier Multiplier;

// `tf32` is only for products in fp32.
Multiplier *multiplier_open(bool tf32, Error *error);
// Waits for the whole device, unless `abandon` leaves the library's handle to the end of the process.
void multiplier_close(Multiplier *multiplier, bool abandon);

typedef enum { MATMUL_QUEUED, MATMUL_UNSUPPORTED, MATMUL_FAILED } MatmulResult;

// The algorithm depends on the shape and alignment alone, never on timing or on earlier products.
MatmulResult multiplier_run(Multiplier *multiplier, const Launcher *on, const Matmul *op, Error *error);
