// The instructions with which a CPU can multiply bf16, and which of them a job should use.
#pragma once

#include <stdbool.h>

#include "runtime/common/base/error.h"

typedef enum { BF16_AMX, BF16_AVX512, BF16_UNIT_COUNT } Bf16Unit;

typedef struct {
    Bf16Unit best_first[BF16_UNIT_COUNT];
    int count;
} Bf16Units;

// As its maker writes it.
const char *bf16_unit_name(Bf16Unit unit);
// Whether this process can use it, for which it gets any permission.
bool bf16_unit_enable(Bf16Unit unit);
// Enables those that are faster here than fp32, or only what LOCKSTEP_CPU_BF16 names. Fails if that is missing.
bool bf16_units_choose(Bf16Units *units, Error *error);
