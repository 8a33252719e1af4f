// The size of the delta rule's workspace, which each back end lays out in its own way.
//
// An example is cut into chunks from its own start, and a state is kept for each chunk but its first. Such chunks
// start at least DELTA_CHUNK rows apart, so the one at row r can have slot r / DELTA_CHUNK - 1 to itself.
#pragma once

#include "runtime/device/backend.h"

enum { DELTA_CHUNK = 64, DELTA_TOKEN_FLOATS = 14 };

// The floats for each token that the delta rule may use, on any back end. Each value head has a share of a state and
// of its gradient, an update and its gradient, a row of two of the chunk's square matrices, and a few single numbers.
static inline int delta_workspace_width(DeltaHeads heads) {
    int state_share = (heads.key_size * heads.value_size + DELTA_CHUNK - 1) / DELTA_CHUNK;
    return heads.value * (2 * (state_share + heads.value_size + DELTA_CHUNK) + DELTA_TOKEN_FLOATS);
}
