#pragma once

#include "runtime/model/config.h"

// Fills rows of the table that the rope operation reads. Each has size / 2 cosines, then as many sines.
void rope_angles(const RopeConfig *rope, int size, int first_position, int positions, float *rows);
