// A spec's `args`: Transformers' TrainingArguments, of versions 4 and 5.
#pragma once

#include "runtime/common/spec/fields.h"

enum { SPEC_MAX_BATCH = 1 << 24 };

typedef enum { SCHEDULE_LINEAR, SCHEDULE_COSINE, SCHEDULE_CONSTANT, SCHEDULE_CONSTANT_WITH_WARMUP } ScheduleKind;
typedef enum { STRATEGY_NO, STRATEGY_STEPS, STRATEGY_EPOCH, STRATEGY_BEST } Strategy;
typedef enum { SAMPLING_RANDOM, SAMPLING_SEQUENTIAL } SamplingStrategy;

typedef struct {
#define FIELD FIELD_MEMBER
#include "runtime/common/spec/arguments.def"
    struct {
#define FIELD FIELD_PRESENCE
#include "runtime/common/spec/arguments.def"
    } has;
} Arguments;

extern const Field ARGUMENT_FIELDS[];
