// How a process's log lies on disk, so that it is bounded however much is printed and however often the process starts.
// It begins in the file PATH, which always stays, and goes on in PATH.1, PATH.2 and so on, of which only the newest
// stay. A part is begun when the one before has LOG_PART_BYTES; an earlier release may have left more in PATH.
#pragma once

#include <stdint.h>

#include "runtime/common/base/files.h"

enum { LOG_PART_BYTES = 16 << 20, LOG_LATER_PARTS = 3 };

// Part 0 is PATH itself.
bool log_part_path(const char *log, int64_t part, Path *path, Error *error);
// 0 when there is no later part, or no log at all.
bool log_newest_part(const char *log, int64_t *part, Error *error);
