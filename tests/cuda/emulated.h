// Opens the back end on the emulated GPU, for cmocka tests.
#pragma once

#include "runtime/device/cuda/cuda_backend.h"
#include "tests/emulation/emulation.h"
#include "tests/unit/unit.h"

// A test that starts with a sound GPU and the default settings.
#define emulated_test(test) cmocka_unit_test_setup(test, reset_emulation)
int reset_emulation(void **state);

typedef struct {
    int count;
    char last[512];
} Notices;

// Of the back end that was opened last.
extern Notices notices;

Backend *try_open_emulated(DType dtype, Heads heads, Error *error);
Backend *open_emulated(DType dtype, Heads heads);
