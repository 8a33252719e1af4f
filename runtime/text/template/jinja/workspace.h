// The memory of one compilation or one rendering, and its way out. Nothing within either is allocated anywhere else or
// freed on its own, so a failure at any depth can jump straight back to the entry point.
#pragma once

#include <setjmp.h>
#include <stdint.h>

#include "runtime/common/base/error.h"

// Start from {0}. The entry point sets the last five members.
typedef struct {
    struct WorkspaceBlock *blocks;
    char *next, *end; // what is free in the newest block
    size_t used;

    size_t limit;
    jmp_buf escape;
    Error *error;
    ErrorCode code;
    int line; // of the template, for errors; 0 for none
} Workspace;

_Noreturn void workspace_fail(Workspace *workspace, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void workspace_fail_memory(Workspace *workspace);
// Counts memory against the limit.
void workspace_charge(Workspace *workspace, size_t size);

// Zeroed and aligned.
void *workspace_allocate(Workspace *workspace, size_t count, size_t size);
// The two texts end to end. If the first was the last thing allocated it grows in place, so a + b + c is linear.
const char *workspace_join(Workspace *workspace, const char *first, size_t first_length, const char *second,
                           size_t second_length);

// Keeps one block, which is enough for most renderings.
void workspace_reset(Workspace *workspace);
void workspace_free(Workspace *workspace);
