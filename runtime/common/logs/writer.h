// Copies what a process prints, from a pipe to its log. Text that the disk will not take is dropped, so that the
// process never fails for its log's sake.
#pragma once

#include "runtime/common/logs/parts.h"

typedef struct {
    int pipe; // its reading end, which does not block; -1 once every writing end has closed
    Path log;
    int part;           // open only once there is text for it, or -1
    int64_t part_bytes; // so far
    int64_t lost_bytes; // that the log has yet to tell of
} LogWriter;

// Creates the log, or goes on with it. `output` is the pipe's writing end, for the caller to pass on and close.
LogWriter *log_writer_open(const char *log, int *output, Error *error);
// Copies what the pipe holds now, and returns how many bytes that was.
int64_t log_writer_copy(LogWriter *writer);
// Copies once more first. Takes NULL.
void log_writer_close(LogWriter *writer);
