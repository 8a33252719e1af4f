// A job's spec as a struct, and its table of fields.
#pragma once

#include "runtime/common/protocol/channel.h"
#include "runtime/common/spec/arguments.h"
#include "runtime/common/spec/dataset_spec.h"
#include "runtime/common/spec/export_spec.h"
#include "runtime/common/spec/lora_spec.h"
#include "runtime/common/spec/quantization_spec.h"
#include "runtime/common/spec/task_kind.h"

enum { SPEC_MAX_WORKERS = MAX_RANKS, SPEC_MAX_CPU_WORKERS = 64, SPEC_AUTO_WORKERS = 0, SPEC_MAX_NAME_BYTES = 256 };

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

// 1 unless a command asks for more.
int spec_gpus_per_worker(const Spec *spec);
// NULL for fresh weights, and for a command.
const char *spec_model_name(const Spec *spec);
// The tokens kept of a sequence. Only the top level's `max_length` can make it more than the model's context.
int spec_max_length(const Spec *spec, int context);
// Whether rows with a prompt train on the completion alone. `assistant_only_loss` implies it.
bool spec_completion_only_loss(const Spec *spec);
