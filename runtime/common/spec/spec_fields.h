// A job's spec as a struct, and its table of fields.
#pragma once

#include "runtime/common/protocol/channel.h"
#include "runtime/common/spec/arguments.h"
#include "runtime/common/spec/dataset_spec.h"
#include "runtime/common/spec/lora_spec.h"
#include "runtime/common/spec/preference_loss.h"
#include "runtime/common/spec/quantization_spec.h"

enum { SPEC_MAX_WORKERS = MAX_RANKS, SPEC_AUTO_WORKERS = 0 };

typedef enum { TASK_CAUSAL_LM, TASK_DPO, TASK_CLASSIFICATION } TaskKind;
typedef enum { SPEC_DEVICE_AUTO, SPEC_DEVICE_CPU, SPEC_DEVICE_CUDA } SpecDevice;
typedef enum { SHARDING_AUTO, SHARDING_OPTIMIZER, SHARDING_FULL } Sharding;

typedef struct {
#define FIELD FIELD_MEMBER
#include "runtime/common/spec/spec_fields.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "runtime/common/spec/spec_fields.def"
    } has;
} Spec;

extern const Field SPEC_FIELDS[];
// These end with NULL.
extern const char *const SPEC_CHAT_TEMPLATES[], *const SPEC_SHARDINGS[], *const SPEC_TASKS[];
