// PEFT's LoraConfig, plus `from` and `merge`. It serves a spec's `lora`, an adapter_config.json and prepared.json.
#pragma once

#include "runtime/common/spec/fields.h"

typedef struct {
#define FIELD FIELD_MEMBER
#include "runtime/common/spec/lora_spec.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "runtime/common/spec/lora_spec.def"
    } has;
} LoraSpec;

extern const Field LORA_FIELDS[];

// What an adapter_config.json calls the task.
const char *lora_task_type(bool classifies);
