// Holds a unit's products to those in fp32, before a job relies on them.
#pragma once

#include "runtime/device/backend.h"
#include "runtime/device/bf16_units.h"

typedef struct {
    bool passed;
    char reason[96]; // if it did not
} Bf16Verdict;

// The back end's own products must still be in fp32. False only if the check could not run.
bool bf16_check(Backend *backend, Bf16Unit unit, Bf16Verdict *verdict, Error *error);
