// Transformers' schedules of the learning rate, and their `lr_scheduler_kwargs`.
#pragma once

#include "runtime/common/spec/fields.h"

typedef enum {
    SCHEDULE_LINEAR,
    SCHEDULE_COSINE,
    SCHEDULE_CONSTANT,
    SCHEDULE_CONSTANT_WITH_WARMUP,
    SCHEDULE_COSINE_WITH_MIN_LR,
    SCHEDULE_WARMUP_STABLE_DECAY
} ScheduleKind;

typedef enum { RAMP_LINEAR, RAMP_COSINE, RAMP_SQUARE_ROOT } RampShape;

typedef struct {
#define FIELD FIELD_MEMBER
#include "runtime/common/spec/schedule_spec.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "runtime/common/spec/schedule_spec.def"
    } has;
} ScheduleSpec;

extern const Field SCHEDULE_FIELDS[];
// In the enum's order, ending with NULL.
extern const char *const SCHEDULES[];

bool schedule_takes(ScheduleKind kind, const Field *option);
