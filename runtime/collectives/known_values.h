// A trial of each collective on values that every rank can compute, since a path between devices can hang or damage
// bytes while every call succeeds.
#pragma once

#include "runtime/collectives/collectives.h"
#include "runtime/device/backend.h"

// Collective. No rank succeeds unless all got the right values; a wrong one is ERROR_COLLECTIVE_FAILED.
bool known_values_check(Collectives *group, Backend *backend, Error *error);
