#pragma once

typedef enum {
    EXIT_DONE = 0,
    EXIT_JOB_FAILED = 1, // or its export did, or a check of `doctor`
    EXIT_USAGE = 2,      // a bad command line, file or spec, or a request that the server refused
    EXIT_JOB_CANCELLED = 3,
    EXIT_UNAVAILABLE = 4, // no server could be reached or started, or the machine failed
    EXIT_INTERRUPTED = 130,
} ExitCode;
