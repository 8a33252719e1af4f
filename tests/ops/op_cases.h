// The one list of operation cases, for any back end and compute type. It needs only libm and the types of
// runtime/device/.
//
// Each case is compared with a plain computation in double precision, within a bound for each element. It must also
// leave its inputs and the bytes around its tensors alone, give the same bits when run again, and pass with tensors
// that have only their element's alignment.
#pragma once

#include <stdio.h>

#include "runtime/device/backend.h"

typedef struct {
    const char *family; // run only this one
    const char *filter; // run only cases whose name contains this; names start with the operation's
    bool large;         // add the cases that are too slow for an emulated GPU
    bool verbose;       // print each case that passes too, with the share of its bound that it used
    FILE *log;          // a line for each failure, flushed at once; NULL for stderr
} OpOptions;

typedef struct {
    int cases, failures;
    int not_run;     // because an error had stuck to the back end
    uint64_t digest; // of every bit that the cases produced
} OpReport;

// The families' names, from 0 until NULL.
const char *op_family(size_t index);
OpReport op_cases_run(Backend *backend, OpOptions options);
