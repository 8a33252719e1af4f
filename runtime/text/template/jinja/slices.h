// Parts of strings and sequences.
#pragma once

#include "runtime/text/template/jinja/value.h"

bool is_indexable(Value value);
// In characters, which must all lie within it.
Value substring(Value string, int64_t first, int64_t count);
Value get_slice(JinjaRun *run, Value subject, Value start, Value stop, Value stride);
