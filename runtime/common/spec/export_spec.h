// A spec's `export`: the form that a result is written in.
#pragma once

#include "runtime/common/spec/fields.h"

typedef enum { EXPORT_FP32, EXPORT_BF16, EXPORT_FP16 } ExportDType;
typedef enum { GGUF_F16, GGUF_BF16, GGUF_Q8_0 } GgufType;

typedef struct {
#define FIELD FIELD_MEMBER
#include "runtime/common/spec/export_spec.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "runtime/common/spec/export_spec.def"
    } has;
} ExportSpec;

extern const Field EXPORT_FIELDS[];
// In the order of their enums, and ending with NULL.
extern const char *const EXPORT_DTYPES[], *const GGUF_TYPES[];
