// Job specs: validation, defaults and messages, all from one table of fields.
#pragma once

#include "runtime/common/base/json.h"

enum { SPEC_MAX_BYTES = 1 << 20, SPEC_MAX_CPU_WORKERS = 64 };

// Returns the normalized spec (docs/protocol.md) and appends lines to the array `warnings`. A normalized spec
// normalizes to itself. Errors are ERROR_INVALID_SPEC with the field's dotted path. Reads no files.
cJSON *spec_normalize(const cJSON *spec, cJSON *warnings, Error *error);

// Validates a resume's body (`workers`, `device`, `devices`, `nodes`, `memory_limit_bytes`) and applies it to a
// normalized spec. The effective batch size stays.
bool spec_apply_resume(cJSON *spec, const cJSON *changes, Error *error);

// 1 unless a command asks for more.
int spec_gpus_per_worker(const cJSON *spec);

// The table as a JSON Schema, for the OpenAPI document.
cJSON *spec_schema(void);
