// What a unit for bf16 must pass, be it real or a model.
#pragma once

#include "runtime/device/bf16_units.h"

// The unit must be enabled. `large_cases` are filters for those of tests/ops/, up to a NULL.
void assert_bf16_products_pass(Bf16Unit unit, const char *const *large_cases);
