#pragma once

#include <stdbool.h>

typedef struct {
    const char *role, *content;
    bool train; // whether this turn's content and end-of-turn token are targets
} ChatMessage;
