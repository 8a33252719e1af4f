// This process's descendants. As their subreaper it keeps even those that leave their session or lose their parent.
#pragma once

#include <sys/types.h>

#include "runtime/common/base/buffer.h"

// Becomes the subreaper, blocks the signals that would end this process before its descendants, and returns a
// descriptor that can be read when a child has ended, or -1.
int tree_adopt(Error *error);
// Starts a program, found on the PATH, with `output` as its stdout and stderr, and `channel` (or nothing, for -1) as
// its descriptor 3. Returns 0 on failure.
pid_t tree_start(const char *const *arguments, int output, int channel, Error *error);
// Sends SIGTERM to every descendant, and after a moment SIGKILL, until none is left.
void tree_end(void);

// Has the Python processes write their stacks to the file `dumps`, and appends those. Takes a bounded time.
void tree_trace(int dumps, Buffer *out);
// Whether a signal or a debugger has stopped some descendant.
bool tree_is_stopped(void);
