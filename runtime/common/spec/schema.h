#pragma once

#include "runtime/common/base/json.h"

// The spec's table of fields as a JSON Schema, for the OpenAPI document.
cJSON *spec_schema(void);
