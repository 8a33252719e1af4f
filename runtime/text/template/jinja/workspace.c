#include "runtime/text/template/jinja/workspace.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 1 << 16 };

typedef struct WorkspaceBlock {
    struct WorkspaceBlock *older;
    size_t size;
    char bytes[];
} WorkspaceBlock;

void workspace_fail(Workspace *workspace, const char *format, ...) {
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_set(workspace->error, workspace->code, "%s", cause);
    if (workspace->line)
        error_wrap(workspace->error, workspace->code, "line %d", workspace->line);
    longjmp(workspace->escape, 1);
}

void workspace_fail_memory(Workspace *workspace) {
    fail_memory(workspace->error);
    longjmp(workspace->escape, 1);
}

void workspace_charge(Workspace *workspace, size_t size) {
    if (size > workspace->limit - workspace->used)
        workspace_fail(workspace, "it needs more than its limit of %zu MiB of memory", workspace->limit >> 20);
    workspace->used += size;
}

static char *take(Workspace *workspace, size_t size) {
    workspace_charge(workspace, size);
    if (!workspace->blocks || size > (size_t)(workspace->end - workspace->next)) {
        // A long text is mostly followed by a few more bytes.
        size_t block_size = size < BLOCK_BYTES / 2 ? BLOCK_BYTES : size + BLOCK_BYTES;
        WorkspaceBlock *block = malloc(sizeof *block + block_size);
        if (!block)
            workspace_fail_memory(workspace);
        *block = (WorkspaceBlock){workspace->blocks, block_size};
        workspace->blocks = block;
        workspace->next = block->bytes;
        workspace->end = block->bytes + block_size;
    }
    workspace->next += size;
    return workspace->next - size;
}

void *workspace_allocate(Workspace *workspace, size_t count, size_t size) {
    enum { PADDING = alignof(int64_t) - 1 };
    size = count > workspace->limit / size ? workspace->limit : count * size;
    char *bytes = take(workspace, size + PADDING);
    return memset(bytes + (-(uintptr_t)bytes & PADDING), 0, size);
}

const char *workspace_join(Workspace *workspace, const char *first, size_t first_length, const char *second,
                           size_t second_length) {
    if (first + first_length == workspace->next && second_length <= (size_t)(workspace->end - workspace->next)) {
        memcpy(take(workspace, second_length), second, second_length);
        return first;
    }
    char *joined = take(workspace, first_length + second_length);
    memcpy(mempcpy(joined, first, first_length), second, second_length);
    return joined;
}

void workspace_reset(Workspace *workspace) {
    WorkspaceBlock *block = workspace->blocks;
    for (WorkspaceBlock *older; block && (block->older || block->size > BLOCK_BYTES); block = older) {
        older = block->older;
        free(block);
    }
    workspace->blocks = block;
    workspace->next = block ? block->bytes : NULL;
    workspace->end = block ? block->bytes + block->size : NULL;
    workspace->used = 0;
}

void workspace_free(Workspace *workspace) {
    workspace_reset(workspace);
    free(workspace->blocks);
    workspace->blocks = NULL;
}
