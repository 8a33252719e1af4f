// A job's spec: read from a user, stored, loaded and resumed. Nothing here reads a file.
#pragma once

#include "runtime/common/spec/review.h"
#include "runtime/common/spec/spec_fields.h"

enum { SPEC_MAX_BYTES = 1 << 20 };

// These three fill in a Spec for spec_free. After a failure there is nothing to free.

// Validates a user's JSON and settles every default. The error is the first fault: ERROR_INVALID_SPEC, with the field's
// dotted path. `findings` may be NULL.
bool spec_parse(const cJSON *given, Spec *spec, const Findings *findings, Error *error);
// Reads what spec_to_json gave, in this release or an earlier one. A field that it lacks gets its default, and no
// limit is applied again.
bool spec_load(const cJSON *stored, Spec *spec, Error *error);
// The spec with a resume's body applied, which may be NULL. The effective batch size stays.
bool spec_resumed(const Spec *spec, const cJSON *changes, Spec *resumed, const Findings *findings, Error *error);

// The normalized spec (docs/protocol.md), which parses to itself. NULL for lack of memory.
cJSON *spec_to_json(const Spec *spec);
void spec_free(Spec *spec);
