// Carves buffers out of one allocation. Run once without memory to learn the size, then again with it.
#pragma once

#include <stddef.h>

#include "runtime/common/base/arithmetic.h"

typedef struct {
    char *memory; // NULL while measuring
    size_t used;
} Arena;

static inline void *arena_take(Arena *arena, size_t bytes) {
    size_t offset = arena->used;
    arena->used += (size_t)round_up((int64_t)bytes, 256);
    return arena->memory ? arena->memory + offset : NULL;
}
