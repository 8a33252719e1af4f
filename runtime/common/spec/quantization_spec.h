// Transformers' BitsAndBytesConfig. It serves a spec's `quantization`, a config.json's and prepared.json.
#pragma once

#include "runtime/common/spec/fields.h"

typedef struct {
#define FIELD FIELD_MEMBER
#include "runtime/common/spec/quantization_spec.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "runtime/common/spec/quantization_spec.def"
    } has;
} QuantizationSpec;

extern const Field QUANTIZATION_FIELDS[];

bool quantization_is_nf4(const QuantizationSpec *quantization);
bool quantization_skips(const QuantizationSpec *quantization, const char *module);
