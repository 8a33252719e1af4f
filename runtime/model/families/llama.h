#pragma once

#include "runtime/model/families/family.h"

// RMS norms, rotary positions and a gated MLP.
extern const Anatomy LLAMA_ANATOMY;
