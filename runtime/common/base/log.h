#pragma once

#include "runtime/common/base/error.h"

// Writes one line to stderr, after the time in UTC. Control characters are replaced, so no request can forge a line.
void log_line(const char *format, ...) PRINTF_LIKE(1);
