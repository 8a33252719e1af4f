#pragma once

#include "runtime/common/spec/fields.h"

// A table of fields as a JSON Schema, for the OpenAPI document.
cJSON *fields_schema(const Field *table);
cJSON *spec_schema(void);
