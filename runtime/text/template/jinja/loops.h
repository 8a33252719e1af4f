// The `loop` variable, and the record of what a loop wrote for which object.
#pragma once

#include "runtime/text/template/jinja/run.h"

extern const Builtin LOOP_METHODS[];

bool loop_has_item(JinjaRun *run, Loop *loop, size_t index);
Value loop_attribute(JinjaRun *run, Loop *loop, Value name);
// `item` has been picked from a list by `index`.
void note_indexing(JinjaRun *run, int64_t index, Value item);
// A turn at `object` has written all that follows `start`.
void record_visit(JinjaRun *run, Object *object, size_t start);
