// The `export` task: a job's artifacts once more, of another step or in another form.
#pragma once

#include "runtime/common/protocol/link.h"
#include "runtime/common/spec/spec.h"
#include "runtime/train/inputs.h"

// Does what the link's `start` asks for. `step` gets the one that the artifacts hold.
bool export_task_run(Link *link, const Spec *spec, Inputs *inputs, int64_t *step, Error *error);
