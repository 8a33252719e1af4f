// A worker's `answer` task: it loads one step of a job, and answers the supervisor's questions several at a time.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/spec.h"
#include "runtime/train/inputs.h"

// The supervisor ends the process, so this returns only after a failure that no further question would escape.
bool replying_run(Link *link, const Spec *spec, Inputs *inputs, Backend *backend, Error *error);
