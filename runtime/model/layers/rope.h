#pragma once

#include "runtime/model/families/config.h"

// Fills the table that the rope operation reads: for each position, size / 2 cosines, then as many sines.
bool rope_load_angles(const RopeConfig *rope, int positions, Backend *backend, float *table, Error *error);
